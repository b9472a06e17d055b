// How blocks share a call with few queries. Only tall tiles read pages.
//
// A row is one query of one of a key head's query heads. A block owns up to 64 rows of one key
// head, and one split of its keys: every n-th tile, so that padding at either end spares all the
// splits alike. With one split the block writes out. With more, a second kernel merges them.
#pragma once

#include <cstdint>

#include "attention/problem.h"
#include "core/launch.h"
#include "shared/schedule.h"

namespace fastattn::attention {

// Warps lie side by side over the keys of a thin tile, and over the rows of a tall one.
inline constexpr int kThinRows = 16, kTallRows = 64, kSplitStages = 3;

constexpr int split_keys(int dim) { return dim > 128 ? 32 : 64; }  // in a step
constexpr int split_resident(int dim, int rows) { return dim == 64 && rows == kThinRows ? 4 : 2; }

struct Splits {
  int32_t rows;       // of a key head, at most
  int32_t tile_rows;  // kThinRows or kTallRows
  int32_t row_tiles;
  int32_t count;
  int32_t steps;  // of a split, at most
};

// What hides a key from all of a key head's rows. A block reads these ahead of its steps, and skips
// the tiles that they hide. Each is optional.
struct KeyMasks {
  Rows key_mask;
  ScoreTensor mask, bias;
  BlockMask block_mask;
  bool any;
};

struct SplitParams {
  ForwardProblem problem;  // without the masks that are among `masks`
  KeyMasks masks;
  Schedule schedule;  // a ticket for each sequence
  Splits splits;
  float* out;        // [ticket][Hkv][row][split][D], not normalised
  float* totals;     // for each of those, its softmax's peak and sum
  bool has_options;  // that change or hide scores, other than `masks`
};

// With `overlaps`, the previous kernel is prepare_forward()'s, and may still run.
void launch_splits(const SplitParams& params, bool overlaps, const Launch& launch);

}  // namespace fastattn::attention
