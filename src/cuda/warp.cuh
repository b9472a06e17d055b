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

// Keeps the compiler from moving a value's computation past this point, or its uses before it.
__device__ __forceinline__ void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ __forceinline__ void pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

template <class T, int kCount>
__device__ __forceinline__ void pin(T (&values)[kCount]) {
#pragma unroll
  for (T& value : values) pin(value);
}

}  // namespace fastattn::cuda
