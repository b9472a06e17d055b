// The sweeps by wgmma.
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/register_product.cuh"
#include "recurrence/delta/chunked/sweep.cuh"

namespace fastattn::recurrence::delta {
namespace {

struct Sm90 {
  static constexpr int kStages = 2, kSharedBytes = kHopperSharedBytes;
  static constexpr int kWarps = cuda::kWarpgroupThreads / 32;  // that make a product together

  template <Sum kSum, bool kTriangle, bool kAdds, class Result, class Left, class Shared>
  static __device__ __forceinline__ void start(Result& sum, Left& left, const Shared& tile) {
    const auto right = cuda::SharedOperand<kSum, Shared>(tile, 0).lean();
    if constexpr (kAdds) {
      cuda::start_accumulate(sum, left, right);
    } else {
      cuda::start_product(sum, left, right);
    }
  }
  template <int kPending, class... Results>
  static __device__ __forceinline__ void finish(Results&... sums) {
    cuda::finish_products<kPending>(sums...);
  }
  static __device__ __forceinline__ void publish() { cuda::fence_async_proxy(); }
};

}  // namespace

void sweep_sm90(const Params& params, Pass pass, bool summarises, const Launch& launch) {
  sweep<Sm90>(params, pass, summarises, launch);
}

}  // namespace fastattn::recurrence::delta
