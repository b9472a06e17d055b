// Hopper's product with a left operand in registers, for a result that starts from nothing.
#pragma once

#include "cuda/ptx/wgmma.cuh"

namespace fastattn::cuda {

// Starts result = A . B. Zeroing a sum instead makes ptxas wait for every product in flight.
template <class T, int kColumns, int kDepth, TileOf<T> B>
__device__ __forceinline__ void start_product(Fragment<kColumns>& result,
                                              PackedFragment<T, kDepth>& a, const B& b) {
  static_assert(kColumns == 64 && kDepth == B::kDepth);
#pragma unroll
  for (Block& block : a.block) pin(block.x);
  begin_products();
  auto& d = result.x;
  const auto& first = a.block[0].x;
  FASTATTN_WGMMA(64, "{%32, %33, %34, %35}, %36, 0, 1, 1, %37", "r"(first[0]), "r"(first[1]),
                 "r"(first[2]), "r"(first[3]), "l"(b.descriptor(0)), "n"(B::kTransposed ? 1 : 0))
#pragma unroll
  for (int step = 16; step < kDepth; step += 16)
    wgmma<T, B::kTransposed>(result, a.block[step / 16], b.descriptor(step));
  commit_products();
}

}  // namespace fastattn::cuda
