// Reading data that is used once.
#pragma once

#include <cstdint>

namespace fastattn::cuda {

// As copy_async<16>(), but L2 gives the line up first, and so keeps what will be used again.
__device__ __forceinline__ void copy_once_async(uint32_t destination, const void* source,
                                                bool valid) {
  uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(destination),
      "l"(source), "r"(valid ? 16 : 0), "l"(policy)
      : "memory");
}

// Likewise for registers.
__device__ __forceinline__ uint4 load_once(const void* source) {
  return __ldcs(static_cast<const uint4*>(source));
}

}  // namespace fastattn::cuda
