#pragma once

#include <cstdint>

#include "cuda/shared_memory.cuh"

namespace fastattn::cuda {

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
