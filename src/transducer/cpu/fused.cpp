// The fused loss, a chunk of nodes at a time. All threads share each step of a chunk, and its size
// does not depend on them, so sums have the same order with any number of them.
#include <algorithm>
#include <cstddef>
#include <limits>
#include <utility>
#include <vector>

#include "cpu/product.h"
#include "transducer/cpu/joint_slice.h"
#include "transducer/cpu/kernels.h"
#include "transducer/cpu/lattice.h"

namespace fastattn::transducer {
namespace {

// The h and the logits of some consecutive nodes: all of them, or in backward those that matter.
class Chunk {
 public:
  Chunk(const FusedProblem& problem, const Nodes& nodes, bool backward)
      : problem_(problem),
        nodes_(nodes),
        backward_(backward),
        capacity_(std::min(rows_that_fit(problem), nodes.size())),
        h_(int64_t{capacity_} * problem.joint.features * fastattn_dtype_size(problem.dtype)),
        logits_(capacity_, problem.loss.width()),
        bias_(1, problem.loss.width()) {
    if (problem.bias.data == nullptr) return;
    cpu::load(bias_.tile(1, problem.loss.width()), problem.bias.transposed());
  }

  // Moves to the next nodes, if there are any, and calls visit(node, logits) for each that has a
  // row, on all threads. What that leaves in the row stays in logits().
  template <class Visit>
  bool advance(const Visit& visit) {
    if (end_ == nodes_.size()) return false;
    list_next_nodes();
    if (rows() == 0) return true;
    const FusedProblem& p = problem_;
    const int features = p.joint.features, width = p.loss.width();
    for_each_row(
        features, [&] { return JointSlice<float>(p.joint, p.dtype); },
        [&](JointSlice<float>& joint, int32_t row) {
          joint.forward(listed_[row], h().from(row, 0), {});
        });
    cpu::compute_product({logits(), h(), p.weight.transposed(), rows(), width, features, 1},
                         nodes_.threads());
    for_each_row(
        width, [] { return &cpu::vector_kernels(); },
        [&](const cpu::VectorKernels* kernels, int32_t row) {
          float* logits = cpu::row_of(logits_.tile(rows(), width), row);
          kernels->scale_and_add(logits, width, 1, bias_.tile(1, width).data);
          visit(listed_[row], logits);
        });
    return true;
  }

  // Calls visit(node, row) in order, with -1 for a node that has no row.
  template <class Visit>
  void for_each_node(const Visit& visit) const {
    int32_t row = 0;
    nodes_.for_each(begin_, end_,
                    [&](int32_t, const Node& node) { visit(node, has_row(node) ? row++ : -1); });
  }

  [[nodiscard]] int32_t capacity() const { return capacity_; }
  [[nodiscard]] int32_t rows() const { return static_cast<int32_t>(listed_.size()); }
  cpu::Matrix h() { return {h_.data(), problem_.dtype, 0, problem_.joint.features, 1}; }
  cpu::Matrix logits() { return cpu::as_matrix(logits_.tile(rows(), problem_.loss.width())); }

 private:
  // h, its gradient and the logits take about 16 MiB. Very few rows would leave the time to
  // converting the weight.
  static int32_t rows_that_fit(const FusedProblem& problem) {
    constexpr int kFloats = 4 << 20, kFewest = 32, kMost = 4096;
    return std::clamp(kFloats / (2 * problem.joint.features + problem.loss.width()), kFewest,
                      kMost);
  }

  [[nodiscard]] bool has_row(const Node& node) const {
    return !backward_ || problem_.loss.matters(node.row);
  }

  void list_next_nodes() {
    listed_.clear();
    begin_ = end_;
    while (rows() < capacity_ && end_ < nodes_.size()) {
      const int32_t first = std::exchange(end_, std::min(end_ + capacity_ - rows(), nodes_.size()));
      nodes_.for_each(first, end_, [&](int32_t, const Node& node) {
        if (has_row(node)) listed_.push_back(node);
      });
    }
  }

  // Calls visit(state, row) on all threads.
  template <class MakeState, class Visit>
  void for_each_row(int columns, const MakeState& make_state, const Visit& visit) const {
    const int32_t step = nodes_per_task(columns);
    const auto run_task = [&](auto& state, int64_t task) {
      const auto first = static_cast<int32_t>(task * step);
      for (int32_t row = first; row < std::min(first + step, rows()); ++row) visit(state, row);
    };
    cpu::parallel_for(nodes_.threads(), ceil_div(rows(), step), make_state, run_task);
  }

  const FusedProblem& problem_;
  const Nodes& nodes_;
  bool backward_;
  int32_t capacity_, begin_ = 0, end_ = 0;
  std::vector<Node> listed_;
  std::vector<std::byte> h_;  // in the plan's type, which rounds it as the unfused joint does
  cpu::TileBuffer logits_, bias_;
};

// dweight or dbias, summed over the chunks in fp32. An absent one costs nothing.
class ParameterGradient {
 public:
  ParameterGradient(const cpu::Matrix& output, int rows, int columns)
      : output_(output),
        buffer_(output.data != nullptr ? rows : 0, columns),
        sums_(buffer_.tile(rows, columns)) {}

  void add_product(const cpu::Matrix& a, const cpu::Matrix& b, int depth, int threads) {
    if (output_.data == nullptr) return;
    cpu::compute_product({cpu::as_matrix(sums_), a, b, sums_.rows, sums_.columns, depth, 1, true},
                         threads);
  }

  void finish(bool faulty) {
    if (output_.data == nullptr) return;
    if (faulty) cpu::fill(sums_, std::numeric_limits<float>::quiet_NaN());
    cpu::store(output_, sums_);
  }

 private:
  cpu::Matrix output_;
  cpu::TileBuffer buffer_;
  cpu::Tile sums_;
};

}  // namespace

void fused_forward_cpu(const FusedProblem& problem, const Launch& launch) {
  const Nodes nodes(problem.batch, launch.parallelism);
  Lattice lattice(problem.loss, nodes);
  Chunk chunk(problem, nodes, false);
  const auto record = [&](const Node& node, float* logits) { lattice.set_logits(node, logits); };
  while (chunk.advance(record)) {
  }
  lattice.solve(false);
  nodes.report_fault();
}

void fused_backward_cpu(const FusedProblem& problem, const Launch& launch) {
  const int threads = launch.parallelism;
  const int features = problem.joint.features, classes = problem.loss.width();
  const Nodes nodes(problem.batch, threads);
  Chunk chunk(problem, nodes, true);
  const cpu::TileBuffer dh_buffer(chunk.capacity(), features);
  const cpu::Matrix dh = cpu::as_matrix(dh_buffer.tile(chunk.capacity(), features));
  ParameterGradient dweight(problem.dweight, classes, features);
  ParameterGradient dbias(problem.dbias.transposed(), 1, classes);
  float one = 1;
  const cpu::Matrix ones{&one, FASTATTN_DTYPE_FLOAT32, 0, 0, 0};
  // Each slice keeps its own sums, because an utterance may span chunks.
  const Slices slices(features, threads);
  std::vector<SideSums<float>> sides(slices.size(), SideSums<float>(problem, nodes));

  const auto differentiate = [&](const Node& node, float* logits) {
    node_gradient(problem.loss, nodes, node, false, logits);
  };
  while (chunk.advance(differentiate)) {
    if (const int32_t rows = chunk.rows(); rows > 0) {
      const cpu::Matrix dlogits = chunk.logits();
      dweight.add_product(dlogits.transposed(), chunk.h(), rows, threads);
      dbias.add_product(ones, dlogits, rows, threads);
      cpu::compute_product({dh, dlogits, problem.weight, rows, features, classes, 1}, threads);
    }
    cpu::parallel_for(threads, slices.size(), [&](int64_t index) {
      chunk.for_each_node([&](const Node& node, int32_t row) {
        sides[index].add(node, slices[index], row >= 0 ? dh.from(row, 0) : cpu::Matrix{}, {});
      });
    });
  }
  dweight.finish(nodes.faulty());
  dbias.finish(nodes.faulty());
  nodes.fill_gaps(problem.df, problem.dg, problem.dtype, features);
  nodes.report_fault();
}

}  // namespace fastattn::transducer
