// For data that neighbouring blocks read in pieces too small for the memory.
#pragma once

#include <cstdint>

namespace fastattn::cuda {

// Also brings the rest of the 128-byte line into L2.
__device__ __forceinline__ uint32_t load_with_line(const uint32_t* source) {
  uint32_t value = 0;
  asm volatile("ld.global.L2::128B.b32 %0, [%1];" : "=r"(value) : "l"(source));
  return value;
}

}  // namespace fastattn::cuda
