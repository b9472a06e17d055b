#include "transducer/cpu/lattice.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "transducer/flow.h"

namespace fastattn::transducer {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

double log_add(double a, double b) {
  const double high = std::max(a, b), low = std::min(a, b);
  return low == -kInfinity ? high : high + std::log1p(std::exp(low - high));
}

// One thread's sums over the paths of an utterance.
class Paths {
 public:
  // Gives the cost.
  float solve(std::span<NodeRecord> records, int rows) {
    if (records.empty()) return kInfinity;
    const auto give_up = [&](float posterior, float cost) {
      for (NodeRecord& record : records) record.blank = record.emit = posterior;
      return cost;
    };
    const auto sound = [](const NodeRecord& record) {
      return record.blank < kInfinity && record.emit < kInfinity;
    };
    if (!std::ranges::all_of(records, sound)) return give_up(kNan, kNan);
    sum_backward(records, rows);
    if (beta_[0] == -kInfinity) return give_up(0, kInfinity);
    flow_forward(records, rows);
    return static_cast<float>(-beta_[0]);
  }

 private:
  // beta_ has one more frame, in which only the last row ends a path. A label never leads from a
  // frame's last row into the next frame, because that row's `emit` is -inf.
  void sum_backward(std::span<const NodeRecord> records, int rows) {
    beta_.assign(records.size() + rows, -kInfinity);
    beta_.back() = 0;
    for (int64_t n = std::ssize(records) - 1; n >= 0; --n) {
      beta_[n] = log_add(records[n].blank + beta_[n + rows], records[n].emit + beta_[n + 1]);
    }
  }

  void flow_forward(std::span<NodeRecord> records, int rows) {
    by_blank_.assign(rows, 0);
    double by_label = 1;  // the paths' start, for the first node
    for (int64_t n = 0; n < std::ssize(records); ++n) {
      NodeRecord& record = records[n];
      double& by_blank = by_blank_[n % rows];
      const Outflow out = divide_flow(by_blank + by_label, record.blank + beta_[n + rows],
                                      record.emit + beta_[n + 1]);
      by_blank = out.blank;
      by_label = out.emit;
      record.blank = static_cast<float>(out.blank);
      record.emit = static_cast<float>(out.emit);
    }
  }

  std::vector<double> beta_;
  std::vector<double> by_blank_;  // for each row, the flow that arrives from the frame before
};

}  // namespace

Lattice::Lattice(const Loss& loss, const Nodes& nodes)
    : loss_(loss),
      nodes_(nodes),
      own_(loss.saved == nullptr ? nodes.packed_rows() : 0),
      records_(loss.saved == nullptr ? own_.data() : loss.saved) {}

void Lattice::set_logits(const Node& node, float* logits) {
  const cpu::VectorKernels& kernels = cpu::vector_kernels();
  double normalizer = kernels.log_sum_exp(logits, loss_.classes);
  // Beside large logits even a double loses the log of the sum. Those that count move to 0 exactly.
  constexpr double kLarge = 1 << 20;
  if (std::isfinite(normalizer) && std::abs(normalizer) > kLarge) {
    for (int v = 0; v < loss_.classes; ++v) logits[v] -= static_cast<float>(normalizer);
    normalizer = kernels.log_sum_exp(logits, loss_.classes);
  }
  if (normalizer == -kInfinity) normalizer = kInfinity;
  const auto leave_by = [&](int32_t v) { return static_cast<float>(logits[v] - normalizer); };
  const int32_t label = nodes_.label(node);
  records_[node.row] = {leave_by(loss_.blank), label >= 0 ? leave_by(label) : -kInfinity};
}

void Lattice::set_log_probabilities(const Node& node, const cpu::Matrix& row) {
  const auto leave_by = [&](int32_t v) {
    float value = 0;
    cpu::load({&value, 1, 1, 0}, row.from(0, v));
    return value;
  };
  const int32_t label = nodes_.label(node);
  records_[node.row] = {leave_by(loss_.blank), label >= 0 ? leave_by(label) : -kInfinity};
}

void Lattice::solve() {
  const auto solve_one = [&](Paths& paths, int64_t b) {
    const Utterance& own = nodes_.utterance(static_cast<int>(b));
    const std::span records(records_ + own.first, own.nodes);
    loss_.costs[b] = own.faulty ? kNan : paths.solve(records, own.rows);
  };
  cpu::parallel_for(nodes_.threads(), nodes_.batch().count, [] { return Paths(); }, solve_one);
}

void node_gradient(const Loss& loss, const Nodes& nodes, const Node& node, bool log_probabilities,
                   float* row) {
  const cpu::VectorKernels& kernels = cpu::vector_kernels();
  const NodeRecord& record = loss.saved[node.row];
  const float blank = record.blank, emit = record.emit * loss.emit_scale, total = blank + emit;
  if (total == 0 || std::isnan(total)) {
    std::fill_n(row, loss.classes, total);
    return;
  }
  if (log_probabilities) {
    std::fill_n(row, loss.classes, 0.0F);
  } else {
    kernels.softmax_row(row, loss.classes);
    kernels.clip_and_scale(row, loss.classes, kInfinity, total);
  }
  row[loss.blank] -= blank;
  if (const int32_t label = nodes.label(node); label >= 0) row[label] -= emit;
  kernels.clip_and_scale(row, loss.classes, loss.clamp,
                         loss.dcosts.data != nullptr ? loss.dcosts[node.b] : 1);
}

}  // namespace fastattn::transducer
