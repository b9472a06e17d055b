// A thread's place in its grid, and the order of its work with other blocks and other kernels.
#pragma once

#include <cstdint>

namespace fastattn::cuda {

__device__ inline int64_t grid_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t grid_threads() { return int64_t{gridDim.x} * blockDim.x; }

// Lets a next kernel that overlaps this one start. It still waits before it reads our results.
__device__ inline void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns at once unless this kernel overlaps the previous one.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A semaphore is a counter in global memory that starts at 0, by which blocks add to the same sums
// in a fixed order. A block's rank is the count of those before it, none of which may start later
// than it does.
__device__ __forceinline__ void acquire_semaphore(const int32_t* semaphore, int32_t rank) {
  asm volatile(
      "{ .reg .pred other; .reg .b32 seen;\n"
      "again: ld.acquire.gpu.global.b32 seen, [%0];\n"
      "setp.ne.s32 other, seen, %1;\n"
      "@other bra again; }" ::"l"(semaphore),
      "r"(rank)
      : "memory");
}

// Does not wait, but tells whether it would have.
__device__ __forceinline__ bool try_semaphore(const int32_t* semaphore, int32_t rank) {
  int32_t seen = 0;
  asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(seen) : "l"(semaphore) : "memory");
  return seen == rank;
}

// By one thread, after its own additions and a barrier with any others that made some.
__device__ __forceinline__ void release_semaphore(int32_t* semaphore) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(semaphore) : "memory");
}

// Of a word in shared memory. What the last writer did before comes before what this one does next.
__device__ __forceinline__ int exchange_in_block(int& word, int value) {
  int old = 0;
  asm volatile("atom.acq_rel.cta.shared.exch.b32 %0, [%1], %2;"
               : "=r"(old)
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(&word))), "r"(value)
               : "memory");
  return old;
}

// atomicAdd() would wait for its result in a kernel that has a fence.
__device__ __forceinline__ void add_to(float* sum, float value) {
  asm volatile("red.global.add.f32 [%0], %1;" ::"l"(sum), "f"(value) : "memory");
}

// The same for two neighbours or four, aligned to their size.
__device__ __forceinline__ void add_to(float* sums, float2 values) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(sums), "f"(values.x), "f"(values.y)
               : "memory");
#else
  add_to(sums, values.x);
  add_to(sums + 1, values.y);
#endif
}

__device__ __forceinline__ void add_to(float* sums, float4 values) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(sums), "f"(values.x),
               "f"(values.y), "f"(values.z), "f"(values.w)
               : "memory");
#else
  add_to(sums, values.x);
  add_to(sums + 1, values.y);
  add_to(sums + 2, values.z);
  add_to(sums + 3, values.w);
#endif
}

}  // namespace fastattn::cuda
