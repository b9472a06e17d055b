// Shared memory by 32-bit address, and copies between it and global memory.
#pragma once

#include <cstdint>

namespace fastattn::cuda {

// A kernel's dynamic shared memory. With no static shared memory before it, it has the 1024-byte
// alignment that swizzled tiles need.
template <class Layout>
__device__ __forceinline__ Layout& dynamic_shared() {
  extern __shared__ __align__(1024) unsigned char bytes[];
  return *reinterpret_cast<Layout*>(bytes);
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ void store_shared(uint32_t address, uint32_t value) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(value) : "memory");
}

__device__ __forceinline__ void store_shared(uint32_t address, float first, float second) {
  asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(first), "f"(second)
               : "memory");
}

__device__ __forceinline__ void store_shared(uint32_t address, const uint32_t (&words)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

__device__ __forceinline__ float2 load_shared_pair(uint32_t address) {
  float2 value;
  asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];"
               : "=f"(value.x), "=f"(value.y)
               : "r"(address)
               : "memory");
  return value;
}

__device__ __forceinline__ uint4 load_shared_16(uint32_t address) {
  uint4 value;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "r"(address)
               : "memory");
  return value;
}

// One access, where an assignment may be split up.
__device__ __forceinline__ void store_global(uint4* address, uint4 value) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(value.x),
               "r"(value.y), "r"(value.z), "r"(value.w)
               : "memory");
}

// Copies 4 or 16 bytes. Unless `valid`, it reads nothing and writes zeros.
template <int kBytes>
__device__ __forceinline__ void copy_async(uint32_t destination, const void* source, bool valid) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source),
                 "r"(valid ? 16 : 0)
                 : "memory");
  } else {
    static_assert(kBytes == 4);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(destination), "l"(source),
                 "r"(valid ? 4 : 0)
                 : "memory");
  }
}

// Copies the first `bytes` of 16, writes zeros for the rest, and prefetches what follows into L2.
__device__ __forceinline__ void copy_prefix_async(uint32_t destination, const void* source,
                                                  int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(destination),
               "l"(source), "r"(bytes)
               : "memory");
}

// Closes a group of this thread's copies.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int kPending>
__device__ __forceinline__ void wait_for_own_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// As finish_copies(), but the latest kPending groups may still be under way.
template <int kPending>
__device__ __forceinline__ void finish_copy_groups() {
  wait_for_own_copy_groups<kPending>();
  __syncthreads();
}

__device__ __forceinline__ void wait_for_own_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// Waits for the block's copies, and for every thread to be done with what it was reading.
__device__ __forceinline__ void finish_copies() {
  wait_for_own_copies();
  __syncthreads();
}

// As copy_prefix_async(), for 16-bit elements. That may read all 16 bytes, which cannot fault but
// which memory checkers report, so where is_last() says that the tensor may end within them, this
// copies an element at a time.
template <class IsLast>
__device__ __forceinline__ void copy_elements_async(uint32_t destination, const void* source,
                                                    int count, const IsLast& is_last) {
  if (count % 8 == 0 || !is_last()) return copy_prefix_async(destination, source, 2 * count);
#pragma unroll 1
  for (int i = 0; i < 8; ++i) {
    const uint16_t value = i < count ? static_cast<const uint16_t*>(source)[i] : 0;
    asm volatile("st.shared.b16 [%0], %1;" ::"r"(destination + 2 * i), "h"(value) : "memory");
  }
}

}  // namespace fastattn::cuda
