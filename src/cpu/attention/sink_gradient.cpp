// dsinks: a sink is a key whose value is 0, so each row adds its weight times (dlse - out . dout).
#include <vector>

#include "cpu/attention/block.h"
#include "cpu/attention/option_gradients.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

// One thread's tiles.
class SinkGradient {
 public:
  explicit SinkGradient(const BackwardProblem& problem) : problem_(problem) {}

  double sum(const Sequence& sequence, int head, Range queries, const RowNorm* norms) {
    const BackwardProblem& p = problem_;
    if (p.sinks[head] == kMinusInfinity) return 0;
    const int batch = sequence.batch, token = sequence.q_start + queries.begin;
    const cpu::Tile out = out_.tile(size(queries), p.head_dim);
    const cpu::Tile dout = dout_.tile(size(queries), p.head_dim);
    cpu::load(out, cpu::matrix_of(p.out, p.dtype, batch, token, head));
    cpu::load(dout, cpu::matrix_of(p.dout, p.dtype, batch, token, head));
    double total = 0;
    for (int i = 0; i < out.rows; ++i) {
      const double delta =
          kernels_.weighted_sum(cpu::row_of(dout, i), p.head_dim, cpu::row_of(out, i));
      const double dlse = p.dlse.data != nullptr ? *p.dlse.row<float>(batch, token + i, head) : 0;
      total += norms[queries.begin + i].sink_weight * (dlse - delta);
    }
    return total;
  }

 private:
  const BackwardProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  cpu::TileBuffer out_{kBlockSize, problem_.head_dim}, dout_{kBlockSize, problem_.head_dim};
};

}  // namespace

void write_dsinks(const BackwardProblem& problem, const cpu::Batch& batch, const RowNorms& norms,
                  int threads) {
  const int heads = problem.heads;
  const cpu::BatchTasks blocks(
      batch, [](const Sequence& sequence) { return ceil_div(sequence.q_length, kBlockSize); });
  std::vector<double> sums(blocks.size() * heads);  // [block][head]
  cpu::parallel_for(
      threads, std::ssize(sums), [&] { return SinkGradient(problem); },
      [&](SinkGradient& gradient, int64_t index) {
        const auto [sequence, block] = blocks[index / heads];
        const int first = static_cast<int>(block) * kBlockSize;
        const auto head = static_cast<int>(index % heads);
        sums[index] = gradient.sum(sequence, head, piece(first, kBlockSize, sequence.q_length),
                                   norms.of(sequence, head));
      });
  for (int head = 0; head < heads; ++head) {
    double total = 0;
    for (int64_t block = 0; block < blocks.size(); ++block) total += sums[block * heads + head];
    problem.dsinks[head] = static_cast<float>(total);
  }
}

}  // namespace fastattn::attention
