// A thread's place in its warp, and reductions across lanes.
#pragma once

#include <cstdint>

namespace fastattn::cuda {

inline constexpr uint32_t kAllLanes = 0xFFFFFFFF;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % 32); }

// Tells the compiler that all lanes hold the same value, so that it can use uniform registers.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

__device__ __forceinline__ int warp_index() { return uniform(static_cast<int>(threadIdx.x / 32)); }

// Over each aligned group of kLanes lanes, all of which get the result.
template <int kLanes = 32>
__device__ __forceinline__ float lanes_sum(float value) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

template <int kLanes = 32>
__device__ __forceinline__ float lanes_max(float value) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

// Sums each value over the n = 32 / kApart lanes that differ in lane / kApart, and deals the sums
// out: afterwards the first kCount / n values of lane l are the sums from l / kApart * (kCount / n)
// on. A single value goes to all n.
template <int kCount, int kApart = 4, int kStep = 16, class T, int kSize>
__device__ __forceinline__ void deal_sums(T (&values)[kSize]) {
  if constexpr (kCount == 1) {
    values[0] += __shfl_xor_sync(kAllLanes, values[0], kStep);
  } else {
    const bool upper = (lane_index() & kStep) != 0;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const T low = values[i], high = values[i + kCount / 2];
      values[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kStep);
    }
  }
  if constexpr (kStep > kApart) deal_sums<(kCount + 1) / 2, kApart, kStep / 2>(values);
}

// The sum over the lanes before this one.
template <class T>
__device__ __forceinline__ T lanes_before_sum(T value) {
  T sum = value;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, sum, step);
    if (lane_index() >= step) sum += earlier;
  }
  return sum - value;
}

// The largest value of this lane and those before it.
__device__ __forceinline__ int lanes_running_max(int value) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2)
    value = max(value, __shfl_up_sync(kAllLanes, value, step));
  return value;
}

// The sum over the threads before this one, and over all. The whole block calls it.
__device__ inline int64_t block_scan(int64_t value, int64_t& total) {
  __shared__ int64_t warp_sums[32];
  const auto own = static_cast<int>(threadIdx.x / 32);
  int64_t before = lanes_before_sum(value);
  __syncthreads();
  if (lane_index() == 31) warp_sums[own] = before + value;
  __syncthreads();
  total = 0;
  for (int warp = 0; warp < static_cast<int>(blockDim.x / 32); ++warp) {
    if (warp < own) before += warp_sums[warp];
    total += warp_sums[warp];
  }
  return before;
}

// Keeps the compiler from moving a value's computation past this point, or its uses before it.
__device__ __forceinline__ void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ __forceinline__ void pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

// Likewise for an address, without ordering any access.
template <class T>
__device__ __forceinline__ void pin_address(T*& address) {
  asm volatile("" : "+l"(address));
}

template <class T, int kCount>
__device__ __forceinline__ void pin(T (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) pin(values[i]);
}

}  // namespace fastattn::cuda
