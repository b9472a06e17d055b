// Which blocks of scores are present, and which of their elements are visible.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/portable.h"
#include "core/sequences.h"

namespace fastattn {

// 32 neighbouring blocks of one row.
struct alignas(8) LayoutWord {
  uint32_t present;  // bit c % 32 for column c
  int32_t before;    // the head's present blocks ahead of these, in row-major order
};

FASTATTN_PORTABLE int count_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

// A plan's table, in the memory of its device. `head` is always the query's.
struct BlockLayout {
  // [1 or H][rows * row_words + 1]; the last word of a head only counts. Null: all is present.
  const LayoutWord* words;
  int64_t head_stride;  // 0 for one layout
  int32_t rows, columns, row_words;
  int32_t shift;  // a block has 1 << shift queries and keys

  [[nodiscard]] FASTATTN_PORTABLE int32_t size() const { return 1 << shift; }
  [[nodiscard]] FASTATTN_PORTABLE const LayoutWord* row_start(int head, int row) const {
    return words + head * head_stride + int64_t{row} * row_words;
  }
  // The number z at which a row's blocks start. For `row` = rows, the head's count.
  [[nodiscard]] FASTATTN_PORTABLE int32_t first_block(int head, int row) const {
    return row_start(head, row)->before;
  }
  // The block's number z, or -1 if it is absent or outside the layout.
  [[nodiscard]] FASTATTN_PORTABLE int32_t find(int head, int row, int column) const {
    if (row >= rows || column >= columns) return -1;
    const LayoutWord word = row_start(head, row)[column / 32];
    const uint32_t bit = 1U << column % 32;
    return (word.present & bit) != 0 ? word.before + count_bits(word.present & (bit - 1)) : -1;
  }
  // Whether any block meets these queries and keys.
  [[nodiscard]] FASTATTN_PORTABLE bool meets(int head, Range queries, Range keys) const {
    if (words == nullptr) return true;
    for (int row = queries.begin >> shift; row << shift < queries.end; ++row) {
      for (int column = keys.begin >> shift; column << shift < keys.end; ++column) {
        if (find(head, row, column) >= 0) return true;
      }
    }
    return false;
  }
};

// A caller's [1 or H, s, Z] words of s bits. Strides are in words.
struct BitMask {
  void* data;  // null: everything is visible
  int64_t head_stride, row_stride, block_stride;

  // The byte for columns 8 * index to 8 * index + 7 of one row of block z.
  [[nodiscard]] FASTATTN_PORTABLE uint8_t& byte(int shift, int head, int z, int row,
                                                int index) const {
    const int64_t word = head * head_stride + row * row_stride + z * block_stride;
    return static_cast<uint8_t*>(data)[(word << (shift - 3)) + index];
  }
};

struct Sparsity {
  BlockLayout layout;
  BitMask mask;

  // Which of the 8 keys from `key`, a multiple of 8, the query may see.
  [[nodiscard]] FASTATTN_PORTABLE uint32_t visible_keys(int head, int query, int key) const {
    const int shift = layout.shift, within = layout.size() - 1;
    const int32_t z = layout.find(head, query >> shift, key >> shift);
    if (z < 0) return 0;
    return mask.data != nullptr ? mask.byte(shift, head, z, query & within, (key & within) / 8)
                                : 0xFF;
  }
};

}  // namespace fastattn
