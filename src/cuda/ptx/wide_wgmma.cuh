// Hopper's widest product of two operands in shared memory, which start_product() then takes too.
#pragma once

#include "cuda/ptx/wgmma.cuh"

namespace fastattn::cuda {

template <Float16Bit T, int kAdd, int kTransposeA, int kTransposeB>
__device__ __forceinline__ void wgmma(Fragment<256>& sum, uint64_t a, uint64_t b) {
  constexpr int kColumns = 256;
  auto& d = sum.x;
  FASTATTN_WGMMA(256, "%128, %129, %130, 1, 1, %131, %132", "l"(a), "l"(b), "n"(kAdd),
                 "n"(kTransposeA), "n"(kTransposeB))
}

}  // namespace fastattn::cuda
