// Large plain matrix products through cuBLASLt. It is loaded on first use, because linking it
// would cost every user of this library its start-up time and memory.
#pragma once

#include <fastattn/core.h>

#include <cstdint>

#include "core/workspace.h"

namespace fastattn::cuda {

// Strides are in elements. An axis of extent 1 may have any stride.
struct BlasMatrix {
  void* data;
  fastattn_dtype dtype;
  int64_t row_stride, column_stride, batch_stride = 0;

  [[nodiscard]] BlasMatrix transposed() const {
    return {data, dtype, column_stride, row_stride, batch_stride};
  }
};

// c = alpha * a . b + beta * c, with a [rows, depth] and b [depth, columns]. a and b have one type,
// and c has that or FLOAT32. Sums are float32, and float32 inputs keep all their bits.
struct BlasProduct {
  BlasMatrix c, a, b;
  int64_t rows, columns, depth, batch = 1;
  float alpha = 1, beta = 0;
};

// Loads cuBLASLt, and says why that failed, or null.
const char* missing_blas();

// Why cuBLAS cannot take the product, or null. Unless `any_alignment`, 16-bit rows must be aligned
// to 16 bytes, without which its kernels are several times slower.
const char* decline_blas(const BlasProduct& product, bool any_alignment = false);

// The device must be current. A workspace is optional, and lets cuBLAS split long sums.
void run_blas(const BlasProduct& product, void* stream, Workspace workspace = {});

}  // namespace fastattn::cuda
