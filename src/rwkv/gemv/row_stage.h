// What happens to rows between two products: their parts are added up and activated, and for uint8
// weights on Hopper's tiles they are scaled.
//
// With x' = x ry / unit in x's type, the weights' scales leave the inner loop:
//
//   y = rx (unit x' . (Q - 128) + 128.5 sum(x ry)) + mx sum(x) + x . my
//
// The unit is the largest |ry|, so that x' stays in range.
#pragma once

#include <span>

#include "rwkv/cuda.h"

namespace fastattn::rwkv {

inline constexpr int kScaledAlignment = 16;  // x' is padded with zeros to a multiple of this
inline constexpr int kTermsInputs = 2048;    // that have one Terms

struct Scaling {
  StridedMatrix ry, my;  // contiguous and aligned
  StridedMatrix scaled;  // x'
  Terms* terms;          // [ceil(inputs / kTermsInputs)][rows], or null: there is no scaling
  bool input_major;      // of the weights, which decides the order of x'
};

struct RowStage {
  Sums source;  // with one token in a sequence: aligned rows of float32, or with a scaling 16 bits
  int32_t columns;
  Activation activation;
  StridedMatrix y;  // aligned rows; optional with a scaling
  Scaling scaling;  // only for a multiple of 8 columns
};

// Runs up to kMostProducts in one launch. All or none have a scaling. `dtype` is that of y and x',
// and `first` is as for launch_split_k().
void launch_row_stages(std::span<const RowStage> stages, int32_t rows, fastattn_dtype dtype,
                       bool first, const Launch& launch);

}  // namespace fastattn::rwkv
