// Backward for wide heads with wgmma.
#include "attention/cuda/wide/backward.cuh"
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace fastattn::attention {

template <>
struct WideProducts<BackwardSm90Wide> {
  static __device__ __forceinline__ void publish() { cuda::fence_async_proxy(); }

  template <cuda::Sum kLeft, cuda::Sum kRight, class Left, class Right, class Between>
  static __device__ __forceinline__ void add(Fragment<kWideSide>& sums, const Left& left,
                                             const Right& right, const Between& between) {
    const cuda::SharedOperand<kLeft, Left> own(left, cuda::warp_index() / 4 * 64);
    cuda::pin(sums.x);
    cuda::start_product<true>(sums, own, cuda::SharedOperand<kRight, Right>(right, 0));
    between();
    cuda::finish_products<0>(sums);
  }
};

template struct WideBackward<BackwardSm90Wide>;

}  // namespace fastattn::attention
