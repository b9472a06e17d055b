// A warp's 16 rows of a matrix, in the register layout that mma.sync and wgmma share.
#pragma once

#include <cstdint>

#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/warp.cuh"

namespace fastattn::cuda {

// A thread holds two rows, 8 apart, and two neighbouring columns out of every 8. Element i is in
// row lane_row() + 8 * half_of(i) and column lane_column() + column_of(i).
__device__ __forceinline__ int lane_row() { return lane_index() / 4; }
__device__ __forceinline__ int lane_column() { return lane_index() % 4 * 2; }
__host__ __device__ constexpr int half_of(int i) { return i / 2 % 2; }
__host__ __device__ constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }

template <int kColumns>
struct Fragment {
  static constexpr int kSize = kColumns / 2;
  float x[kSize];

  __device__ __forceinline__ void scale_rows(const float (&factor)[2]) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) x[i] *= factor[half_of(i)];
  }
  __device__ __forceinline__ void scale(float factor) { scale_rows({factor, factor}); }

  // `first` is a constant multiple of 8.
  template <int kCount>
  [[nodiscard]] __device__ __forceinline__ Fragment<kCount> columns(int first) const {
    Fragment<kCount> part;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) part.x[i] = x[first / 2 + i];
    return part;
  }
};

// A 16 x 16 block of 16-bit values: the left operand of one step of a product.
struct Block {
  uint32_t x[4];
};

template <class T, int kColumns>
struct PackedFragment {
  Block block[kColumns / 16];

  // For a tile whose type is known only at run time.
  [[nodiscard]] __device__ __forceinline__ PackedFragment<uint16_t, kColumns> bits() const {
    PackedFragment<uint16_t, kColumns> same;
#pragma unroll
    for (int i = 0; i < kColumns / 16; ++i) same.block[i] = block[i];
    return same;
  }
};

template <Float16Bit T, int kColumns>
__device__ __forceinline__ PackedFragment<T, kColumns> pack(const Fragment<kColumns>& values) {
  PackedFragment<T, kColumns> packed;
#pragma unroll
  for (int i = 0; i < kColumns / 4; ++i) {
    packed.block[i / 4].x[i % 4] = pack_pair<T>(values.x[2 * i], values.x[2 * i + 1]);
  }
  return packed;
}

}  // namespace fastattn::cuda
