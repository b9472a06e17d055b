// Products of activations and weights, by whichever kernel suits each.
#pragma once

#include <array>
#include <span>

#include "rwkv/cuda.h"

namespace fastattn::rwkv {

// A buffer of aligned rows.
StridedMatrix take_rows(Run& run, fastattn_dtype dtype, int64_t rows, int32_t columns);

struct Linear {
  StridedMatrix x;  // [B * T, inputs]
  Weight weight;
  // Optional, from take_rows() in x's type: y = activation(x . weight).
  StridedMatrix y = {};
  Activation activation = Activation::kNone;
};

// Up to kMostProducts that do not depend on each other. It gives the float32 results of those
// without a y.
std::array<Sums, kMostProducts> multiply(Run& run, const Batch& batch,
                                         std::span<const Linear> linears);

// y = x . W, or y += x . W. `first`: nothing of the operation has been launched yet.
void multiply_into(Run& run, int32_t rows, const Linear& linear, const StridedMatrix& y,
                   bool accumulate, bool first);

// Runs `finish` with the product as its value.
void multiply_and_finish(Run& run, const Linear& linear, const Pointwise& finish);

// Runs `finish` with inner[0].y . weight as its value, and inner[1], if there is one, as its gate.
void feed_forward(Run& run, std::span<const Linear> inner, const Weight& weight, Pointwise finish);

}  // namespace fastattn::rwkv
