// The warp-level product of 16-bit values with half of the usual depth.
#pragma once

#include <type_traits>

#include "cuda/fragment.cuh"

namespace fastattn::cuda {

#define FASTATTN_MMA_K8(type)                                    \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type      \
      ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])   \
      : "r"(a[0]), "r"(a[1]), "r"(b))

// Adds a 16 x 8 by 8 x 8 product to four accumulators. `a` is half of a Block.
template <class T>
__device__ __forceinline__ void mma_k8(float* sum, const uint32_t* a, uint32_t b) {
  if constexpr (std::is_same_v<T, Half>) {
    FASTATTN_MMA_K8("f16");
  } else {
    FASTATTN_MMA_K8("bf16");
  }
}

#undef FASTATTN_MMA_K8

}  // namespace fastattn::cuda
