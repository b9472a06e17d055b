// The description of a layout and a bit mask, and the blocks, plan and tensor that follow from it.
#pragma once

#include <fastattn/blocksparse.h>

#include <string>
#include <vector>

#include "support/tensor.h"

namespace fastattn::test::blocksparse {

inline constexpr std::array kBlockSizes{8, 16, 32, 64, 128};

enum class Kind : uint8_t { kRandom, kFixed, kBigBird };

enum class Bits : uint8_t {
  kNone,
  kRandom,      // with some whole rows of zeros
  kMostlyOnes,  // a few blocks are all zeros, and a few lack one bit
};

struct Pattern {
  int size = 16;
  Kind kind = Kind::kRandom;
  double density = 0.6;     // of kRandom, where odd heads have less; 0 leaves no block
  bool per_head = false;    // otherwise the heads share one layout
  bool holes = false;       // one row and one column of each head are empty
  Bits bits = Bits::kNone;  // ignored where blocks are too large for a mask
  bool bits_per_head = false;
  bool strided_bits = false;  // and in the signed type
  uint64_t seed = 1;          // of the layout

  [[nodiscard]] bool masked() const { return bits != Bits::kNone && size <= 64; }
  [[nodiscard]] std::string describe() const;
};

// The same pattern with the options that a counter selects, for lists that cover them in turns.
Pattern varied(Pattern pattern, int turn);
Pattern draw_pattern(Random& random);

struct Block {
  int row, column;
};

struct Blocks {
  int size = 0, rows = 0, columns = 0;
  std::vector<std::vector<Block>> heads;  // one list, or one for each head; in row-major order
  int count = 0;                          // Z
  int mask_heads = 0;                     // 0: no mask
  Values mask;                            // bytes, in mask_shape(mask_heads)

  [[nodiscard]] const std::vector<Block>& of(int head) const { return heads[head % heads.size()]; }
  [[nodiscard]] bool visible(int head, int z, int i, int j) const;
  // A double cannot hold a word of 64 bits, so the tests give each word's bytes an axis.
  [[nodiscard]] Shape mask_shape(int head_count) const;
  // Of the byte for element (z, i, j).
  [[nodiscard]] int64_t mask_index(int head, int z, int i, int j) const;
};

// The blocks of a layout [heads, rows, columns], without a mask.
Blocks list_blocks(int size, const Tensor& layout);
Blocks make_blocks(const Pattern& pattern, int heads, int rows, int columns, uint64_t mask_seed);

// A layout in host memory that lists these blocks.
Tensor make_layout(const Blocks& blocks, const Layout& strides = {});
OwnedPlan create_plan(fastattn_context context, const Blocks& blocks, int kv_heads = 0);

// A bit mask's bytes, which are absent for 0 heads, and the view of them as words.
Tensor make_mask(Device& device, const Blocks& blocks, int heads, bool strided);
fastattn_tensor as_words(const Tensor& bytes, bool is_signed);

}  // namespace fastattn::test::blocksparse
