// dsinks: a sink is a key whose value is 0, so each row adds exp(sink - lse) (dlse - out . dout).
#include <algorithm>
#include <cmath>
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

  double sum(const Sequence& sequence, int head, Range queries) {
    const BackwardProblem& p = problem_;
    const double sink = p.sinks[head];
    if (sink == kMinusInfinity) return 0;
    const int batch = sequence.batch, token = sequence.q_start + queries.begin;
    const cpu::Tile out = out_.tile(size(queries), p.head_dim);
    const cpu::Tile dout = dout_.tile(size(queries), p.head_dim);
    cpu::load(out, cpu::matrix_of(p.out, p.dtype, batch, token, head));
    cpu::load(dout, cpu::matrix_of(p.dout, p.dtype, batch, token, head));
    double total = 0;
    for (int i = 0; i < out.rows; ++i) {
      const auto at = [&](const Rows& rows) { return *rows.row<float>(batch, token + i, head); };
      const double delta =
          kernels_.weighted_sum(cpu::row_of(dout, i), p.head_dim, cpu::row_of(out, i));
      const double dlse = p.dlse.data != nullptr ? at(p.dlse) : 0;
      total += std::exp(std::min(sink - at(p.lse), 0.0)) * (dlse - delta);
    }
    return total;
  }

 private:
  const BackwardProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  cpu::TileBuffer out_{kBlockSize, problem_.head_dim}, dout_{kBlockSize, problem_.head_dim};
};

}  // namespace

void write_dsinks(const BackwardProblem& problem, const cpu::Batch& batch, int threads) {
  const int heads = problem.heads;
  const cpu::BatchTasks blocks(
      batch, [](const Sequence& sequence) { return ceil_div(sequence.q_length, kBlockSize); });
  std::vector<double> sums(blocks.size() * heads);  // [block][head]
  cpu::parallel_for(
      threads, std::ssize(sums), [&] { return SinkGradient(problem); },
      [&](SinkGradient& gradient, int64_t index) {
        const auto [sequence, block] = blocks[index / heads];
        const int first = static_cast<int>(block) * kBlockSize;
        sums[index] = gradient.sum(sequence, static_cast<int>(index % heads),
                                   piece(first, kBlockSize, sequence.q_length));
      });
  for (int head = 0; head < heads; ++head) {
    double total = 0;
    for (int64_t block = 0; block < blocks.size(); ++block) total += sums[block * heads + head];
    problem.dsinks[head] = static_cast<float>(total);
  }
}

}  // namespace fastattn::attention
