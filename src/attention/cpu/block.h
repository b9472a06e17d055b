// How the CPU kernels cut the scores into blocks.
//
// A block's tile is stored as [key][query], so a vector holds several queries: the softmax needs
// no sum across lanes, and k and v are used as they lie. Blocks depend only on the sequence, the
// band and the layout, never on the threads, and so do the results.
//
// Keys are cut at fixed positions, no column depends on another, and a hidden key adds exactly 0.
// So a query's bits do not depend on which queries share its block: every call is batch invariant.
#pragma once

#include <algorithm>

#include "attention/problem.h"
#include "attention/row_norm.h"
#include "cpu/tile.h"

namespace fastattn::attention {

inline constexpr int kBlockSize = 64;
// A strip of keys prepares each block of queries anew, so it is several blocks wide.
inline constexpr int kStripSize = 4 * kBlockSize;
inline constexpr int kDropoutSquare = 16;  // the side of the square that dropout_map.h lays out

inline int size(Range range) { return range.end - range.begin; }

// The `length` positions from `first`, or as many as lie below `end`.
inline Range piece(int first, int length, int end) {
  return {first, std::min(first + length, end)};
}

// Positions are within the sequence, and both ranges begin at multiples of kDropoutSquare.
struct Block {
  int batch, head;
  Range queries, keys;
};

// A task holds the kBlockSize queries from a multiple of that. This is where a block's lie in them.
inline int column_of(const Block& block) { return block.queries.begin % kBlockSize; }

// A block's part of a task's [feature][query].
inline cpu::Tile columns_for(const Block& block, const cpu::Tile& tile) {
  static_assert(kDropoutSquare % cpu::kLanes == 0, "their padding must not be a neighbour's");
  return {tile.data + column_of(block), tile.rows, size(block.queries), tile.stride};
}

}  // namespace fastattn::attention
