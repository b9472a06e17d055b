// A matrix product for any types and strides, in fp32 arithmetic without tensor cores.
#pragma once

#include <cstdint>

#include "core/views.h"
#include "cuda/ptx/numeric.cuh"

namespace fastattn {

inline constexpr int kGeneralProductThreads = 256, kGeneralProductTile = 64;

__device__ inline float element(const StridedMatrix& matrix, int row, int column) {
  return cuda::load_float(matrix.data, matrix.dtype, matrix.from(row, column).offset);
}

__device__ inline void set_element(const StridedMatrix& matrix, int row, int column, float value) {
  cuda::store_float(matrix.data, matrix.dtype, matrix.from(row, column).offset, value);
}

// The block calls emit(row, column, sum over k of a(row, k) * b(column, k)) for one tile: at most
// kGeneralProductTile of `rows` and of `columns`. A and B are StridedMatrix, or have its
// strides and an element() of their own.
template <class A, class B, class Emit>
__device__ __forceinline__ void general_product_tile(const A& a, const B& b, int rows, int columns,
                                                     int depth, const Emit& emit) {
  constexpr int kTile = kGeneralProductTile, kDepth = 32, kEach = 4, kSide = kTile / kEach;
  __shared__ float left[kDepth][kTile + 1], right[kDepth][kTile + 1];
  const int thread = static_cast<int>(threadIdx.x), own_row = thread / kSide,
            own_column = thread % kSide;
  float sums[kEach][kEach] = {};

  for (int first = 0; first < depth; first += kDepth) {
    const auto load = [&](auto& tile, const auto& matrix, int count) {
      const bool across = matrix.column_stride <= matrix.row_stride;
#pragma unroll 4
      for (int i = thread; i < kTile * kDepth; i += kGeneralProductThreads) {
        const int row = across ? i / kDepth : i % kTile, k = across ? i % kDepth : i / kTile;
        tile[k][row] = row < count && first + k < depth ? element(matrix, row, first + k) : 0.0F;
      }
    };
    __syncthreads();
    load(left, a, rows);
    load(right, b, columns);
    __syncthreads();
    // Each stretch is summed on its own first, which keeps long sums accurate.
    float partial[kEach][kEach] = {};
#pragma unroll 4
    for (int k = 0; k < kDepth; ++k) {
#pragma unroll
      for (int i = 0; i < kEach * kEach; ++i) {
        partial[i / kEach][i % kEach] +=
            left[k][own_row + i / kEach * kSide] * right[k][own_column + i % kEach * kSide];
      }
    }
#pragma unroll
    for (int i = 0; i < kEach * kEach; ++i)
      sums[i / kEach][i % kEach] += partial[i / kEach][i % kEach];
  }
#pragma unroll
  for (int i = 0; i < kEach * kEach; ++i) {
    const int row = own_row + i / kEach * kSide, column = own_column + i % kEach * kSide;
    if (row < rows && column < columns) emit(row, column, sums[i / kEach][i % kEach]);
  }
}

}  // namespace fastattn
