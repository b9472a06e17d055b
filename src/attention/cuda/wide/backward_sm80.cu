// Backward for wide heads with mma.sync.
#include "attention/cuda/wide/backward.cuh"
#include "cuda/ptx/mma.cuh"

namespace fastattn::attention {

template <>
struct WideProducts<BackwardSm80Wide> {
  static __device__ __forceinline__ void publish() {}

  template <cuda::Sum kLeft, cuda::Sum kRight, class Left, class Right, class Between>
  static __device__ __forceinline__ void add(Fragment<kWideSide>& sums, const Left& left,
                                             const Right& right, const Between& between) {
    between();
    const int row = 16 * cuda::warp_index();
    Fragment<kWideSide> own[1] = {sums};
    cuda::multiply_add<kRight>(
        own, [&](int, int at) { return cuda::load_left<kLeft>(left, row, at); }, right);
    sums = own[0];
  }
};

template struct WideBackward<BackwardSm80Wide>;

}  // namespace fastattn::attention
