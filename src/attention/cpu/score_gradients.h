// The gradient of the scores, from which those of q, k and the bias follow.
#pragma once

#include <array>

#include "attention/cpu/row_norms.h"
#include "attention/cpu/scores.h"
#include "attention/cpu/walk.h"

namespace fastattn::attention {

// One block's tiles. The last four are [key][query], and their user may change them.
struct BlockGradients {
  cpu::Tile q, dout, k;  // [token][feature]
  cpu::Tile weights;     // before dropout
  cpu::Tile dscores;     // of the scores as they enter the softmax
  cpu::Tile kept;        // M / (1 - p), with dropout only
  cpu::Tile slopes;      // the derivative of the soft cap, if there is one
};

class ScoreGradients {
 public:
  ScoreGradients(const BackwardProblem& problem, const RowNorms& norms)
      : problem_(problem), norms_(norms) {}

  // Calls visit(block, BlockGradients) for each block that for_each_block() finds in `strip`.
  template <class Visit>
  void for_each(const Sequence& sequence, const Block& strip, const Visit& visit) {
    bool loaded = false;
    for_each_block(problem_, sequence, strip, [&](const Block& block) {
      if (!loaded) load_queries(sequence, strip.head, strip.queries);
      loaded = true;
      visit(block, compute(sequence, block));
    });
  }

 private:
  void load_queries(const Sequence& sequence, int head, Range queries);
  BlockGradients compute(const Sequence& sequence, const Block& block);

  const BackwardProblem& problem_;
  const RowNorms& norms_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  ScoreTile scores_{problem_};
  DropoutTile dropout_{problem_.dropout, problem_.dropout.keep_scale};
  cpu::TileBuffer q_{kBlockSize, problem_.head_dim}, dout_{kBlockSize, problem_.value_dim};
  cpu::TileBuffer k_{kBlockSize, problem_.head_dim}, v_{kBlockSize, problem_.value_dim};
  cpu::TileBuffer q_transposed_{problem_.head_dim, kBlockSize};
  cpu::TileBuffer dout_transposed_{problem_.value_dim, kBlockSize};
  cpu::TileBuffer gradients_{kBlockSize, kBlockSize}, slopes_{kBlockSize, kBlockSize};
  std::array<float, kBlockSize> peaks_{}, rests_{}, delta_{};
};

// Backward's optional outputs. Each is a pass of its own, whose sums are in double precision and in
// an order that does not depend on the threads. A faulty sequence adds nothing.

void write_dbias(const BackwardProblem& problem, const cpu::Batch& batch, const RowNorms& norms,
                 int threads);
void write_dsinks(const BackwardProblem& problem, const cpu::Batch& batch, const RowNorms& norms,
                  int threads);

}  // namespace fastattn::attention
