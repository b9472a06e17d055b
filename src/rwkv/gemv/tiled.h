// x . W on Hopper's tensor cores, for any count of rows and weights of 8 or 16 bits.
//
// Bytes are read as they are. With x' = x ry / unit in float16, the scales leave the inner loop:
//
//   y = rx (unit x' . (Q - 128) + 128.5 sum(x ry)) + mx sum(x) + x . my
#pragma once

#include <optional>
#include <span>

#include "rwkv/cuda.h"

namespace fastattn::rwkv {

struct TiledProduct {
  StridedMatrix x;
  Weight weight;
  float* parts;  // [slices][rows][pitch]
  int64_t pitch;
  int32_t most_slices;
  // For uint8 weights: x', whose rows are padded to kScaledAlignment, and each row's terms.
  StridedMatrix scaled;
  Terms* terms;
};
inline constexpr int kScaledAlignment = 16, kMostTiledSlices = 8;

struct TiledResult {
  int32_t slice;  // the inputs in each part
  bool finished;  // `finish` has run, and there are no parts
};

bool suits_tiles(const StridedMatrix& x, const Weight& weight, int32_t rows);

// Runs up to kMostProducts in one launch. A single one may have a `finish`. Nothing is launched, or
// returned, if the driver refuses a tensor map. `first` is as for launch_split_k(), and only for
// uint8 weights.
std::optional<TiledResult> launch_tiles(std::span<const TiledProduct> products, int32_t rows,
                                        const Pointwise* finish, bool first, const Launch& launch);

// Writes `scaled` and `terms` for those with uint8 weights.
void launch_scale_inputs(std::span<const TiledProduct> products, int32_t rows, bool first,
                         const Launch& launch);

}  // namespace fastattn::rwkv
