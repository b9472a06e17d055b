// Hopper's products with a left operand in registers, for a result that needs no zeroing.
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

// clang-format off
#define FASTATTN_WGMMA_RESTART(type) \
  asm volatile("{ .reg .pred adds; setp.eq.u32 adds, %37, 0;\n" \
               "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type \
               " {" FASTATTN_NAMES_64 "}, {%32, %33, %34, %35}, %36, adds, 1, 1, %38; }" \
               : FASTATTN_SUMS_64(0) \
               : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "l"(b.descriptor(0)), \
                 "r"(restarts ? 1 : 0), "n"(B::kTransposed ? 1 : 0))
// clang-format on

// As start_accumulate(), but from zero if the whole warpgroup `restarts`.
template <Float16Bit T, int kDepth, TileOf<T> B>
__device__ __forceinline__ void start_accumulate(Fragment<64>& sum, PackedFragment<T, kDepth>& a,
                                                 const B& b, bool restarts) {
  pin(sum.x);
#pragma unroll
  for (Block& block : a.block) pin(block.x);
  begin_products();
  auto& d = sum.x;
  const auto& x = a.block[0].x;
  if constexpr (std::is_same_v<T, Half>) {
    FASTATTN_WGMMA_RESTART("f16");
  } else {
    FASTATTN_WGMMA_RESTART("bf16");
  }
#pragma unroll
  for (int step = 16; step < kDepth; step += 16)
    wgmma<T, B::kTransposed>(sum, a.block[step / 16], b.descriptor(step));
  commit_products();
}

#undef FASTATTN_WGMMA_RESTART

}  // namespace fastattn::cuda
