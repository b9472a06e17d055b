// How the CPU kernels cut the scores into blocks.
//
// A block's tile is stored as [key][query], so a vector holds several queries: the softmax needs
// no sum across lanes, and k and v are used as they lie. Blocks depend only on the sequence and the
// band, never on the threads, and so do the results.
#pragma once

#include <algorithm>
#include <limits>

#include "cpu/tile.h"
#include "kernels/attention/problem.h"

namespace fastattn::attention {

inline constexpr int kBlockSize = 64;
inline constexpr int kDropoutSquare = 16;  // the side of the square that dropout_map.h lays out
inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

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

// Calls visit(keys) for each block in which `queries` see any of the keys `among`, in rising
// order. `among` is made of whole blocks.
template <class Visit>
void for_each_key_block(const Band& band, const Sequence& sequence, Range queries, Range among,
                        const Visit& visit) {
  const Range seen = band.keys(sequence, queries.begin, queries.end - 1);
  if (seen.begin >= seen.end) return;
  const int end = std::min(seen.end, among.end);
  int first = std::max(seen.begin / kDropoutSquare * kDropoutSquare, among.begin);
  while (first < end) {
    const Range keys = piece(first, kBlockSize - first % kBlockSize, end);
    visit(keys);
    first = keys.end;
  }
}

}  // namespace fastattn::attention
