// x . W on Hopper's tensor cores, for any count of rows and weights of 8 or 16 bits. Bytes are read
// as they are: see row_stage.h.
#pragma once

#include <span>

#include "rwkv/gemv/row_stage.h"

namespace fastattn::rwkv {

struct TiledProduct {
  StridedMatrix x;
  Weight weight;
  float* parts;  // [slices][rows][pitch]
  int64_t pitch;
  int32_t most_slices;
  // Optional aligned rows of x's type. If the inputs are not sliced, y = activation(x . W) takes
  // the place of the parts.
  StridedMatrix y;
  Activation activation;
  Scaling scaling;  // for uint8 weights
  bool scaled;      // it has been run
};
inline constexpr int kMostTiledSlices = 8;

// With this, a single product's y is the `out` of a Pointwise stage.
struct TiledFinish {
  Batch batch;
  StridedMatrix base, gate;  // optional aligned rows, of x's type and of float32
  float scale;               // 1 without a base, and the gate is then absent
};

bool suits_tiles(const StridedMatrix& x, const Weight& weight, int32_t rows);

// Runs up to kMostProducts in one launch, and returns the inputs in a slice. That is 0, and nothing
// is launched, if the driver refuses a tensor map. `finish` may be null. `first` is as for
// launch_split_k(), and only for uint8 weights.
int32_t launch_tiles(std::span<const TiledProduct> products, int32_t rows,
                     const TiledFinish* finish, bool first, const Launch& launch);

}  // namespace fastattn::rwkv
