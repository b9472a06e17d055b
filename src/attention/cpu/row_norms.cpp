#include "attention/cpu/row_norms.h"

#include <array>

#include "attention/cpu/scores.h"
#include "attention/cpu/walk.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

// One thread's tiles.
class Normaliser {
 public:
  explicit Normaliser(const BackwardProblem& problem) : problem_(problem) {}

  void run(const Sequence& sequence, int head, Range queries, RowNorm* norms) {
    const BackwardProblem& p = problem_;
    const float sink = p.sinks.data != nullptr ? p.sinks[head] : kMinusInfinity;
    bool summed = false;
    for (int i = 0; i < size(queries); ++i) {
      const float lse =
          *p.lse.row<float>(sequence.batch, sequence.q_start + queries.begin + i, head);
      if (!is_large(lse, p.dtype)) {
        norms[i] = plain_norm(lse, sink);
        continue;
      }
      if (!summed) sum_weights(sequence, head, queries);
      summed = true;
      norms[i] = renormalise(lse, sink, peaks_[i], sums_[i], kSameScores);
    }
  }

 private:
  void sum_weights(const Sequence& sequence, int head, Range queries) {
    const BackwardProblem& p = problem_;
    const auto load = [&](const Rows& source, int first, Range tokens, int own_head) {
      const cpu::Tile rows = rows_.tile(size(tokens), p.head_dim);
      cpu::load(rows,
                cpu::matrix_of(source, p.dtype, sequence.batch, first + tokens.begin, own_head));
      return rows;
    };
    const cpu::Tile q = q_transposed_.tile(p.head_dim, size(queries));
    cpu::transpose(q, load(p.q, sequence.q_start, queries, head));
    peaks_.fill(kMinusInfinity);
    sums_.fill(0);
    const Block strip{sequence.batch, head, queries, {0, sequence.k_length}};
    for_each_block(p, sequence, strip, [&](const Block& block) {
      const cpu::Tile k = load(p.k, sequence.k_start, block.keys, head / p.group);
      const int column = column_of(block);
      kernels_.softmax_step(scores_.compute(sequence, block, k, columns_for(block, q), nullptr),
                            &peaks_[column], &sums_[column], decays_.data());
    });
  }

  const BackwardProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  ScoreTile scores_{problem_};
  cpu::TileBuffer rows_{kBlockSize, problem_.head_dim};  // q, and then k
  cpu::TileBuffer q_transposed_{problem_.head_dim, kBlockSize};
  std::array<float, kBlockSize> peaks_{}, sums_{}, decays_{};
};

}  // namespace

RowNorms::RowNorms(const BackwardProblem& problem, const cpu::Batch& batch, int threads)
    : rows_(problem.queries.total_rows(problem.batch)),
      batch_rows_(problem.queries.ragged ? 0 : problem.queries.extent),
      norms_(rows_ * problem.heads) {
  const int heads = problem.heads;
  const cpu::BatchTasks blocks(
      batch, [](const Sequence& sequence) { return ceil_div(sequence.q_length, kBlockSize); });
  cpu::parallel_for(
      threads, blocks.size() * heads, [&] { return Normaliser(problem); },
      [&](Normaliser& normaliser, int64_t index) {
        const auto [sequence, block] = blocks[index / heads];
        const auto head = static_cast<int>(index % heads),
                   query = static_cast<int>(block) * kBlockSize;
        normaliser.run(sequence, head, piece(query, kBlockSize, sequence.q_length),
                       &norms_[first(sequence, head) + query]);
      });
}

}  // namespace fastattn::attention
