#include "transducer/cpu/lattice.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

namespace fastattn::transducer {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// A way out of every node.
struct Arc {
  int frames;
  bool emits;    // the node's label, and not the blank
  int duration;  // whose log-probability it adds, or -1
};

std::vector<Arc> arcs_of(const Durations& durations) {
  if (durations.count == 0) return {{1, false, -1}, {0, true, -1}};
  std::vector<Arc> arcs;
  for (int j = 0; j < durations.count; ++j) {
    if (durations.frames[j] > 0) arcs.push_back({durations.frames[j], false, j});
    arcs.push_back({durations.frames[j], true, j});
  }
  return arcs;
}

// Writes the log-softmax of a few logits. If all are -inf, so is it.
void normalize(std::span<const float> logits, float* results) {
  double peak = -kInfinity, total = 0;
  for (const float logit : logits) peak = std::max<double>(peak, logit);
  if (peak == -kInfinity) peak = 0;
  for (const float logit : logits) total += std::exp(logit - peak);
  const double rest = total == 0 ? 0 : std::log(total);
  for (const float logit : logits) *results++ = static_cast<float>(logit - peak - rest);
}

// One thread's sums over the paths of an utterance.
//
// The posteriors are a flow through the lattice: 1 enters at the first node, and each node divides
// what reaches it among its arcs. Whatever the rounding of the sums over paths, the alignments'
// probabilities then add up to 1.
class Paths {
 public:
  Paths(const Loss& loss, bool log_probabilities)
      : loss_(loss), log_probabilities_(log_probabilities), arcs_(arcs_of(loss.durations)) {}

  // Gives the cost.
  float solve(const Utterance& own) {
    if (own.nodes == 0) return kInfinity;
    own_ = own;
    const std::span records(loss_.saved + own.first, own.nodes);
    const std::span durations(loss_.durations_of(own.first),
                              loss_.durations_of(own.first + own.nodes));
    const auto give_up = [&](float posterior, float cost) {
      for (NodeRecord& record : records) record.blank = record.emit = posterior;
      std::ranges::fill(durations, posterior);
      return cost;
    };
    const auto sound = [](float value) { return value < kInfinity; };
    if (!std::ranges::all_of(records, sound, &NodeRecord::blank) ||
        !std::ranges::all_of(records, sound, &NodeRecord::emit) ||
        !std::ranges::all_of(durations, sound)) {
      return give_up(kNan, kNan);
    }
    beta_.resize(own.nodes);
    for (int n = own.nodes - 1; n >= 0; --n) {
      const Sum sum = weigh_arcs(n);
      beta_[n] = sum.peak + std::log(sum.total);
    }
    if (beta_[0] == -kInfinity) return give_up(0, kInfinity);
    inflow_.assign(own.nodes, 0);
    inflow_[0] = 1;
    for (int n = 0; n < own.nodes; ++n) divide_flow(n);
    return static_cast<float>(-beta_[0]);
  }

 private:
  static constexpr int kEnd = -1, kNowhere = -2;
  struct Sum {
    double peak, total;
  };

  // Sets each arc's target, and the weight of the paths that take it, as a multiple of exp(peak).
  Sum weigh_arcs(int n) {
    const NodeRecord& record = loss_.saved[own_.first + n];
    const float* durations = loss_.durations_of(own_.first + n);
    const int left = own_.frames - n / own_.rows;
    const bool last_row = n % own_.rows + 1 == own_.rows;
    Sum sum{-kInfinity, 0};
    for (size_t i = 0; i < arcs_.size(); ++i) {
      const Arc& arc = arcs_[i];
      double weight = -kInfinity;
      targets_[i] = kNowhere;
      if (arc.frames < left && !(arc.emits && last_row)) {
        targets_[i] = n + arc.frames * own_.rows + (arc.emits ? 1 : 0);
        weight = beta_[targets_[i]];
      } else if (arc.frames == left && !arc.emits && last_row) {
        targets_[i] = kEnd;
        weight = 0;
      }
      weight += arc.emits ? record.emit : record.blank;
      if (arc.duration >= 0) weight += double{durations[arc.duration]} - loss_.durations.sigma;
      weights_[i] = weight;
      sum.peak = std::max(sum.peak, weight);
    }
    for (double& weight : std::span(weights_).first(arcs_.size())) {
      weight = weight == -kInfinity ? 0 : weight == sum.peak ? 1 : std::exp(weight - sum.peak);
      sum.total += weight;
    }
    return sum;
  }

  void divide_flow(int n) {
    double by_token[2] = {};
    std::array<double, Durations::kMost> by_duration{};
    if (inflow_[n] != 0) {
      const double scale = inflow_[n] / weigh_arcs(n).total;
      for (size_t i = 0; i < arcs_.size(); ++i) {
        const double flow = scale * weights_[i];
        if (targets_[i] >= 0) inflow_[targets_[i]] += flow;
        by_token[arcs_[i].emits ? 1 : 0] += flow;
        if (arcs_[i].duration >= 0) by_duration[arcs_[i].duration] += flow;
      }
    }
    NodeRecord& record = loss_.saved[own_.first + n];
    record.blank = static_cast<float>(by_token[0]);
    record.emit = static_cast<float>(by_token[1]);
    float* durations = loss_.durations_of(own_.first + n);
    for (int j = 0; j < loss_.durations.count; ++j) {
      const double spread = log_probabilities_ ? 0 : std::exp(double{durations[j]}) * inflow_[n];
      durations[j] = static_cast<float>(spread - by_duration[j]);
    }
  }

  const Loss& loss_;
  bool log_probabilities_;
  std::vector<Arc> arcs_;
  Utterance own_{};
  std::vector<double> beta_;  // the log of the summed weight of the paths from a node to the end
  std::vector<double> inflow_;
  std::array<int, size_t{2} * Durations::kMost> targets_{};
  std::array<double, size_t{2} * Durations::kMost> weights_{};
};

}  // namespace

Lattice::Lattice(const Loss& loss, const Nodes& nodes) : loss_(loss), nodes_(nodes) {
  if (loss.saved != nullptr) return;
  own_records_.resize(nodes.packed_rows());
  own_durations_.resize(int64_t{nodes.packed_rows()} * loss.durations.count);
  loss_.saved = own_records_.data();
  loss_.saved_durations = own_durations_.data();
}

void Lattice::set_logits(const Node& node, float* logits) {
  const cpu::VectorKernels& kernels = cpu::vector_kernels();
  if (loss_.durations.count > 0)
    normalize({logits + loss_.classes, logits + loss_.width()}, loss_.durations_of(node.row));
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
  loss_.saved[node.row] = {leave_by(loss_.blank), label >= 0 ? leave_by(label) : -kInfinity};
}

void Lattice::set_log_probabilities(const Node& node, const cpu::Matrix& row) {
  const auto leave_by = [&](int32_t v) {
    float value = 0;
    cpu::load({&value, 1, 1, 0}, row.from(0, v));
    return value;
  };
  const int32_t label = nodes_.label(node);
  loss_.saved[node.row] = {leave_by(loss_.blank), label >= 0 ? leave_by(label) : -kInfinity};
  for (int j = 0; j < loss_.durations.count; ++j)
    loss_.durations_of(node.row)[j] = leave_by(loss_.classes + j);
}

void Lattice::solve(bool log_probabilities) {
  const auto solve_one = [&](Paths& paths, int64_t b) {
    const Utterance& own = nodes_.utterance(static_cast<int>(b));
    loss_.costs[b] = own.faulty ? kNan : paths.solve(own);
  };
  cpu::parallel_for(
      nodes_.threads(), nodes_.batch().count, [&] { return Paths(loss_, log_probabilities); },
      solve_one);
}

void node_gradient(const Loss& loss, const Nodes& nodes, const Node& node, bool log_probabilities,
                   float* row) {
  const cpu::VectorKernels& kernels = cpu::vector_kernels();
  const NodeRecord& record = loss.saved[node.row];
  const float blank = record.blank, emit = record.emit * loss.emit_scale, total = blank + emit;
  if (total == 0 || std::isnan(total)) {
    std::fill_n(row, loss.width(), total);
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
  std::copy_n(loss.durations_of(node.row), loss.durations.count, row + loss.classes);
  kernels.clip_and_scale(row, loss.width(), loss.clamp,
                         loss.dcosts.data != nullptr ? loss.dcosts[node.b] : 1);
}

}  // namespace fastattn::transducer
