// Warp-level products in TensorFloat-32, which has float32's range and float16's precision.
#pragma once

#include "cuda/fragment.cuh"

namespace fastattn::cuda {

__device__ __forceinline__ uint32_t round_to_tf32(float value) {
  uint32_t rounded = 0;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}

// Adds a 16 x 8 by 8 x 8 product. A thread has the same two terms of the sum on both sides: `a` has
// the first for its two rows and then the second, and its column of B is lane_row().
__device__ __forceinline__ void mma_tf32(float* sum, const Block& a, float first, float second) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a.x[0]), "r"(a.x[1]), "r"(a.x[2]), "r"(a.x[3]), "r"(__float_as_uint(first)),
        "r"(__float_as_uint(second)));
}

}  // namespace fastattn::cuda
