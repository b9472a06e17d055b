// What the CPU kernels compute or fetch for one block at a time: scores, dropout and paged keys.
#pragma once

#include "attention/cpu/block.h"
#include "cpu/batch.h"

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
  void hide_drafts(const Sequence& sequence, const Block& block, const cpu::Tile& scores) const;
  void hide_blocks(const Block& block, const cpu::Tile& scores) const;
  void hide_sparse(const Block& block, const cpu::Tile& scores) const;

  const ForwardProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  cpu::TileBuffer scores_{kBlockSize, kBlockSize};
  cpu::TileBuffer by_query_{kBlockSize, kBlockSize}, by_key_{kBlockSize, kBlockSize};  // for load()
};

// Zeroes the block's rows of k or v that the block mask hides from all its queries. They may hold
// NaN, which a weight of 0 would not remove.
void clear_hidden_keys(const cpu::Tile& rows, const BlockMask& mask, const Block& block);

// The dropout mask of one block at a time.
class DropoutTile {
 public:
  DropoutTile(const Dropout& dropout, float kept)
      : dropout_(dropout), key_(dropout.key()), kept_(kept) {}

  // [key][query]: `kept`, or 0 where dropped. Valid until the next call.
  cpu::Tile draw(const Block& block);

 private:
  Dropout dropout_;
  PhiloxKey key_;
  float kept_;
  cpu::TileBuffer buffer_{kBlockSize, kBlockSize};
};

// Reading keys through a page table. Only the entries that hold a key which some query sees count.

// Turns each sequence that has a bad page into a faulty gap.
void set_aside_bad_pages(const ForwardProblem& problem, cpu::Batch& batch);

// The block's rows of a cache times `scale`, as [key][feature]. A key that no query sees is 0.
void load_paged(const cpu::Tile& tile, const ForwardProblem& problem, const Rows& cache,
                float scale, const Sequence& sequence, const Block& block);

}  // namespace fastattn::attention
