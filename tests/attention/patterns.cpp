#include "attention/patterns.h"

#include <algorithm>

namespace fastattn::test::attention {

Random Pattern::random_at(int b, int h, int i, int j) const {
  return Random(Random(seed).bits() + score_index(shape, b, h, i, j));
}

// The kinds take turns, so that a few tiles have them all.
bool Pattern::tile_shows(int b, int h, int i, int j) const {
  const int row = i / kTile, column = j / kTile;
  Random random = random_at(b, h, row * kTile, column * kTile);
  // The score that differs from the rest is often on the tile's edge.
  const auto is_odd = [&](int position, int64_t extent) {
    const int first = position / kTile * kTile;
    const auto last = static_cast<int>(std::min<int64_t>(first + kTile, extent)) - 1;
    return position == random.pick({first, last, random.between(first, last)});
  };
  const auto is_the_odd_one = [&] {
    const bool in_row = is_odd(i, shape[2]), in_column = is_odd(j, shape[3]);
    return in_row && in_column;
  };
  const int turn = 4 * b + 2 * h + 3 * row + column;
  switch ((seed + turn) % 7) {
    case 0:
    case 4:
      return true;
    case 1:
    case 5:
      return false;
    case 2:
      return !is_the_odd_one();
    case 3:
      return is_the_odd_one();
    default:
      return random_at(b, h, i, j).chance(0.5);
  }
}

bool Pattern::shows(int b, int h, int i, int j) const {
  constexpr int kSquare = 96, kChunk = 160;
  // A single row is the last one, and a single column is on the diagonal.
  const int64_t diagonal = i + shape[3] - shape[2];
  const int64_t key = shape[3] == 1 ? diagonal : j;
  switch (values) {
    case MaskValues::kHoles:
      return random_at(b, h, i, j).chance(0.5);
    case MaskValues::kSquares:
      return (b + h + i / kSquare + j / kSquare) % 2 == 0;
    case MaskValues::kCausalPadding:
      return key <= diagonal && j * int64_t{b + h + 1} < shape[3];
    case MaskValues::kChunks:
      return key <= diagonal && key / kChunk == diagonal / kChunk;
    case MaskValues::kTiles:
      return tile_shows(b, h, i, j);
    case MaskValues::kRows:
      return (i < 120 - 70 * b || i >= 260) && i % 50 != 7 + h;
    default:
      return values == MaskValues::kOnes;
  }
}

}  // namespace fastattn::test::attention
