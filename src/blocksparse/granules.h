// A block layout as bitmaps of granules: squares of clamp(s, 16, 64) tokens. Host code only.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "core/block_layout.h"

namespace fastattn::blocksparse {

// Calls visit(first + i) for each set bit i, rising.
template <class Visit>
void for_each_bit(uint64_t bits, int first, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(first + std::countr_zero(bits));
}

// Calls visit(row, column) for a head's blocks, in the order of their numbers.
template <class Visit>
void for_each_block(const BlockLayout& layout, int head, const Visit& visit) {
  for (int row = 0; row < layout.rows; ++row) {
    const LayoutWord* words = layout.row_start(head, row);
    for (int word = 0; word < layout.row_words; ++word) {
      for_each_bit(words[word].present, 32 * word, [&](int column) { visit(row, column); });
    }
  }
}

}  // namespace fastattn::blocksparse
