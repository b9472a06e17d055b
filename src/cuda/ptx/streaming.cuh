// Data that is used once.
#pragma once

#include <cstdint>

#include "cuda/ptx/tile.cuh"

namespace fastattn::cuda {

// A cache hint. L2 gives such lines up first, and so keeps what will be used again.
__device__ __forceinline__ uint64_t evict_first() {
  uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// Spares L2 from writing back an aligned line of 128 bytes, whose contents become undefined.
__device__ __forceinline__ void discard_line(void* line) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}

// This adds no bit. It keeps a uniform register out of a copy's destination: together with a cache
// hint, ptxas 13.0 turns one into an illegal instruction.
__device__ __forceinline__ uint32_t without_uniform_part(uint32_t destination, const void* source) {
  return destination | static_cast<uint32_t>(reinterpret_cast<uintptr_t>(source) % 16);
}

// As copy_async<16>(), with evict_first().
__device__ __forceinline__ void copy_once_async(uint32_t destination, const void* source,
                                                bool valid) {
  destination = without_uniform_part(destination, source);
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(destination),
      "l"(source), "r"(valid ? 16 : 0), "l"(evict_first())
      : "memory");
}

// Likewise as load_tile_async().
template <int kThreads, class T, TileOf<T> Shared>
__device__ __forceinline__ void load_tile_once_async(Shared& tile, const GlobalTile<T>& source) {
  for_each_piece<kThreads>(tile, source, [](uint32_t to, const T* from, bool exists) {
    copy_once_async(to, from, exists);
  });
}

// Likewise for registers.
__device__ __forceinline__ uint4 load_once(const void* source) {
  return __ldcs(static_cast<const uint4*>(source));
}
__device__ __forceinline__ void store_once(void* destination, uint4 value) {
  asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(destination), "r"(value.x),
               "r"(value.y), "r"(value.z), "r"(value.w)
               : "memory");
}

}  // namespace fastattn::cuda
