// Sums of Hopper's products with left operands in registers, which start and finish as one.
#pragma once

#include "cuda/ptx/wgmma.cuh"

namespace fastattn::cuda {

// left . right, over kDepth positions of the sum from `first` on.
template <class T, int kDepth, TileOf<T> Right>
struct Term {
  PackedFragment<T, kDepth>& left;
  Right right;
  int first = 0;

  __device__ __forceinline__ void pin_left() const {
#pragma unroll
    for (Block& block : left.block) pin(block.x);
  }

  template <bool kAdds, int kColumns>
  __device__ __forceinline__ void issue(Fragment<kColumns>& sum) const {
    issue<kAdds>(sum, 0);
#pragma unroll
    for (int step = 16; step < kDepth; step += 16) issue<true>(sum, step);
  }

  template <bool kAdds, int kColumns>
  __device__ __forceinline__ void issue(Fragment<kColumns>& sum, int step) const {
    static_assert(kColumns == 32 || kColumns == 64);
    auto& d = sum.x;
    const auto& a = left.block[step / 16].x;
#define FASTATTN_INPUTS                                                            \
  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(right.descriptor(first + step)), \
      "n"(kAdds ? 1 : 0), "n"(Right::kTransposed ? 1 : 0)
    FASTATTN_WGMMA(32, "{%16, %17, %18, %19}, %20, %21, 1, 1, %22", FASTATTN_INPUTS)
    FASTATTN_WGMMA(64, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38", FASTATTN_INPUTS)
#undef FASTATTN_INPUTS
  }
};

template <class T, int kDepth, class Right>
__device__ __forceinline__ Term<T, kDepth, Right> term(PackedFragment<T, kDepth>& left,
                                                       const Right& right, int first = 0) {
  return {left, right, first};
}

// Starts sum = the terms, or with kAdds sum += them. The left operands must stay as they are until
// finish_products(), which counts this as one.
template <bool kAdds, int kColumns, class First, class... Others>
__device__ __forceinline__ void start_sum(Fragment<kColumns>& sum, const First& first,
                                          const Others&... others) {
  if constexpr (kAdds) pin(sum.x);
  first.pin_left();
  (others.pin_left(), ...);
  begin_products();
  first.template issue<kAdds>(sum);
  (others.template issue<true>(sum), ...);
  commit_products();
}

}  // namespace fastattn::cuda
