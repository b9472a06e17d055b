#pragma once

#include "cpu/attention/block.h"

namespace fastattn::attention {

// The scores of one block at a time. Backward gets the very bits that forward did.
class ScoreTile {
 public:
  explicit ScoreTile(const ForwardProblem& problem) : problem_(problem) {}

  // From k [key][feature] and q [feature][query], gives [key][query], valid until the next call.
  // A hidden score is -inf. With a soft cap, `slopes` gets its derivative, unless it is null.
  cpu::Tile compute(const Sequence& sequence, const Block& block, const cpu::Tile& k,
                    const cpu::Tile& q_transposed, float* slopes);

 private:
  void multiply(const cpu::Tile& scores, const cpu::Tile& k, const cpu::Tile& q_transposed) const;
  cpu::Tile load(const ScoreTensor& source, fastattn_dtype dtype, const Block& block);
  void add_alibi(const Sequence& sequence, const Block& block, const cpu::Tile& scores) const;
  void add_bias(const Block& block, const cpu::Tile& scores);
  void hide_masked(const Block& block, const cpu::Tile& scores);
  void hide(const Sequence& sequence, const Block& block, const cpu::Tile& scores) const;
  void hide_sparse(const Block& block, const cpu::Tile& scores) const;

  const ForwardProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  cpu::TileBuffer scores_{kBlockSize, kBlockSize};
  cpu::TileBuffer by_query_{kBlockSize, kBlockSize}, by_key_{kBlockSize, kBlockSize};  // for load()
};

}  // namespace fastattn::attention
