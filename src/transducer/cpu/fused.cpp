// The fused loss, a chunk of nodes at a time. All threads share each step of a chunk, and its size
// depends only on H and V, so sums have the same order with any number of them.
#include <algorithm>
#include <cstddef>
#include <limits>
#include <vector>

#include "cpu/product.h"
#include "transducer/cpu/joint_slice.h"
#include "transducer/cpu/kernels.h"
#include "transducer/cpu/lattice.h"

namespace fastattn::transducer {
namespace {

// The h and the logits of some consecutive nodes.
class Chunk {
 public:
  Chunk(const FusedProblem& problem, const Nodes& nodes)
      : problem_(problem),
        nodes_(nodes),
        capacity_(std::min(rows_that_fit(problem), nodes.size())),
        h_(int64_t{capacity_} * problem.joint.features * fastattn_dtype_size(problem.dtype)),
        logits_(capacity_, problem.loss.classes),
        bias_(1, problem.loss.classes) {
    if (problem.bias.data == nullptr) return;
    cpu::load(bias_.tile(1, problem.loss.classes), problem.bias.transposed());
  }

  // Moves to the next nodes, if there are any, and calls visit(node, logits) for each on all
  // threads. What that leaves in the row stays in logits().
  template <class Visit>
  bool advance(const Visit& visit) {
    begin_ = end_;
    end_ = std::min(begin_ + capacity_, nodes_.size());
    if (rows() == 0) return false;
    const FusedProblem& p = problem_;
    const int features = p.joint.features, classes = p.loss.classes;
    nodes_.in_parallel(
        begin_, end_, features, [&] { return JointSlice<float>(p.joint, p.dtype); },
        [&](JointSlice<float>& joint, int32_t number, const Node& node) {
          joint.forward(node, h().from(number - begin_, 0), {});
        });
    cpu::compute_product({logits(), h(), p.weight.transposed(), rows(), classes, features, 1},
                         nodes_.threads());
    nodes_.in_parallel(
        begin_, end_, classes, [] { return &cpu::vector_kernels(); },
        [&](const cpu::VectorKernels* kernels, int32_t number, const Node& node) {
          float* row = cpu::row_of(logits_.tile(rows(), classes), number - begin_);
          kernels->scale_and_add(row, classes, 1, bias_.tile(1, classes).data);
          visit(node, row);
        });
    return true;
  }

  [[nodiscard]] int32_t capacity() const { return capacity_; }
  [[nodiscard]] int32_t begin() const { return begin_; }
  [[nodiscard]] int32_t rows() const { return end_ - begin_; }
  cpu::Matrix h() { return {h_.data(), problem_.dtype, 0, problem_.joint.features, 1}; }
  cpu::Matrix logits() { return cpu::as_matrix(logits_.tile(rows(), problem_.loss.classes)); }

 private:
  // h, its gradient and the logits take about 16 MiB. Very few rows would leave the time to
  // converting the weight.
  static int32_t rows_that_fit(const FusedProblem& problem) {
    constexpr int kFloats = 4 << 20, kFewest = 32, kMost = 4096;
    return std::clamp(kFloats / (2 * problem.joint.features + problem.loss.classes), kFewest,
                      kMost);
  }

  const FusedProblem& problem_;
  const Nodes& nodes_;
  int32_t capacity_, begin_ = 0, end_ = 0;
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
  Chunk chunk(problem, nodes);
  const auto record = [&](const Node& node, float* logits) { lattice.set_logits(node, logits); };
  while (chunk.advance(record)) {
  }
  lattice.solve();
  nodes.report_fault();
}

void fused_backward_cpu(const FusedProblem& problem, const Launch& launch) {
  const int threads = launch.parallelism;
  const int features = problem.joint.features, classes = problem.loss.classes;
  const Nodes nodes(problem.batch, threads);
  Chunk chunk(problem, nodes);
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
    const cpu::Matrix dlogits = chunk.logits();
    const int32_t begin = chunk.begin(), rows = chunk.rows();
    dweight.add_product(dlogits.transposed(), chunk.h(), rows, threads);
    dbias.add_product(ones, dlogits, rows, threads);
    cpu::compute_product({dh, dlogits, problem.weight, rows, features, classes, 1}, threads);
    cpu::parallel_for(threads, slices.size(), [&](int64_t index) {
      nodes.for_each(begin, begin + rows, [&](int32_t number, const Node& node) {
        sides[index].add(node, slices[index], dh.from(number - begin, 0), {});
      });
    });
  }
  dweight.finish(nodes.faulty());
  dbias.finish(nodes.faulty());
  nodes.fill_gaps(problem.df, problem.dg, problem.dtype, features);
  nodes.report_fault();
}

}  // namespace fastattn::transducer
