// A block's pass over one row of a product's inputs, eight to a thread at a time.
#pragma once

#include "core/views.h"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/warp.cuh"

namespace fastattn::rwkv {

inline constexpr int kRowThreads = 256, kRowWarps = kRowThreads / 32, kRowRound = 8 * kRowThreads;

__device__ __forceinline__ int first_own_input() { return 8 * static_cast<int>(threadIdx.x); }

// A prefetch changes no value, so it may come before the wait for earlier kernels.
__device__ __forceinline__ void prefetch_vector(const StridedMatrix& vector, int count) {
  const int bytes = count * (vector.dtype == FASTATTN_DTYPE_FLOAT32 ? 4 : 2);
#pragma unroll 1
  for (int at = 4 * first_own_input(); vector.data != nullptr && at < bytes; at += 4 * kRowRound)
    cuda::prefetch_to_l2(static_cast<const char*>(vector.data) + at);
}

// In shared memory, for one use.
template <int kCount>
struct RowSums {
  float of_warps[kCount][kRowWarps];

  // Gives every thread the block's sums. It has one barrier.
  __device__ __forceinline__ void add_up(float (&sums)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float sum = cuda::lanes_sum(sums[i]);
      if (cuda::lane_index() == 0) of_warps[i][threadIdx.x / 32] = sum;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      sums[i] = cuda::lanes_sum<kRowWarps>(of_warps[i][threadIdx.x % kRowWarps]);
  }
};

// Gives x * ry, and adds to the sums of that, of x, and of x * my.
__device__ __forceinline__ float scale_input(float x, float ry, float my, float (&sums)[3]) {
  const float scaled = x * ry;
  sums[0] += scaled, sums[1] += x, sums[2] += x * my;
  return scaled;
}

}  // namespace fastattn::rwkv
