// Looking at a barrier without waiting for it.
#pragma once

#include <cstdint>

#include "cuda/ptx/barrier.cuh"

namespace fastattn::cuda {

// If so, that is as good as wait(parity).
__device__ __forceinline__ bool is_complete(const Barrier& barrier, uint32_t parity) {
  uint32_t result = 0;
  asm volatile(
      "{ .reg .pred done;\n"
      "mbarrier.test_wait.parity.shared::cta.b64 done, [%1], %2;\n"
      "selp.u32 %0, 1, 0, done; }"
      : "=r"(result)
      : "r"(barrier.address()), "r"(parity)
      : "memory");
  return result != 0;
}

}  // namespace fastattn::cuda
