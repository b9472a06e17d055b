// Float32 products on the tensor cores (3xTF32). Each factor is the sum of two TF32 numbers, and of
// the four products only that of the two low parts, at most 2^-22 of the whole, is left out.
#pragma once

#include <cstdint>

#include "cuda/ptx/mma.cuh"

namespace fastattn::cuda {

// `low` is the exact remainder, of which the tensor cores drop at most the last bit. It is NaN for
// a value that is not finite.
struct SplitFloat {
  float high, low;
};

__device__ __forceinline__ SplitFloat split_tf32(float value) {
  uint32_t high = 0;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(high) : "f"(value));
#else
  high = (__float_as_uint(value) + 0x1000) & 0xFFFFE000;
#endif
  return {__uint_as_float(high), __fsub_rn(value, __uint_as_float(high))};
}

// The left operand of a product: 16 rows by 16 terms of the sum. A thread has four terms. Which
// ones is the caller's choice, as long as the right operand has the same.
struct SplitBlock {
  Block high[2], low[2];

  // value(half, term) is in row lane_row() + 8 * half.
  template <class Value>
  static __device__ __forceinline__ SplitBlock of(const Value& value) {
    SplitBlock block;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const SplitFloat parts = split_tf32(value(i % 2, i / 2));
      block.high[i / 4].x[i % 4] = __float_as_uint(parts.high);
      block.low[i / 4].x[i % 4] = __float_as_uint(parts.low);
    }
    return block;
  }
};

// A 16 x 16 by 16 x 32 product, where right(n, term) is in column lane_row() + 8 * n.
//
// The tensor cores truncate where they add. So the sum starts from zero and takes the small
// products first, and only its last two steps lose anything. With kSwapped it has the very bits of
// the transposed product.
template <bool kSwapped = false, class Right>
__device__ __forceinline__ Fragment<32> multiply_split(const SplitBlock& left, const Right& right) {
  Fragment<32> sum{};
  SplitFloat b[4][4];
#pragma unroll
  for (int i = 0; i < 16; ++i) b[i % 4][i / 4] = split_tf32(right(i % 4, i / 4));
  const auto add = [&](const Block& a, int step, float SplitFloat::* part) {
#pragma unroll
    for (int n = 0; n < 4; ++n)
      mma_tf32(&sum.x[4 * n], a, b[n][2 * step].*part, b[n][2 * step + 1].*part);
  };
#pragma unroll
  for (int step = 0; step < 2; ++step) {
    if (kSwapped) add(left.high[step], step, &SplitFloat::low);
    add(left.low[step], step, &SplitFloat::high);
    if (!kSwapped) add(left.high[step], step, &SplitFloat::low);
  }
#pragma unroll
  for (int step = 0; step < 2; ++step) add(left.high[step], step, &SplitFloat::high);
  return sum;
}

}  // namespace fastattn::cuda
