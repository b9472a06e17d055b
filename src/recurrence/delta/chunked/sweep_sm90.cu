// The sweeps by wgmma.
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/register_product.cuh"
#include "recurrence/delta/chunked/sweep.cuh"

namespace fastattn::recurrence::delta {
namespace {

struct Sm90 {
  // Two warpgroups compute, and a third copies. It comes first, as the copies count threads from 0.
  using Roles = cuda::Roles<kComputingThreads / cuda::kWarpgroupThreads, 1, 56>;
  static constexpr int kThreads = Roles::kThreads, kProducers = cuda::kWarpgroupThreads,
                       kStages = 2;

  template <class Stage>
  struct Shared {
    Stage stages[kStages];
    cuda::Ring<kStages> ring;
  };

  template <Sum kSum, bool kTriangle, bool kAdds, class Result, class Left, class Right>
  static __device__ __forceinline__ void start(Result& sum, Left& left, const Right& tile) {
    const auto right = cuda::SharedOperand<kSum, Right>(tile, 0).lean();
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

  //   producers:   wait: stage free (n - 2)   load (n)   store results (n - 2)   load values (n)
  //   consumers:   wait: stage full (n - 1)   step (n - 1)   free the stage, with the results in it
  template <class Stage, class Sweep>
  static __device__ __forceinline__ void run(Shared<Stage>& shared, const Sweep& sweep) {
    static_assert(sizeof(shared) <= kHopperSharedBytes);
    const int busy_rows = round_up(sweep.rows(), 64);
    if (thread_index() == 0) shared.ring.initialize(kProducers, busy_rows / 16);
    cuda::fence_async_proxy();
    __syncthreads();
    if (cuda::warp_index() < kProducers / 32) {
      cuda::give_up_registers<Roles::kProducerRegisters>();
      const auto mover = sweep.template mover<kProducers>();
#pragma unroll 1
      for (int n = 0; n < sweep.steps() + kStages; ++n) {
        uint32_t fine = mover.is_fine(n);
        cuda::Barrier& full = shared.ring.acquire(n);
        mover.move(shared.stages[n % kStages], n - kStages, n);
        if (n < sweep.steps()) full.arrive_after_copies();
        cuda::pin(fine);
        if (fine != 0) mover.prefetch_lows(n);
      }
    } else {
      cuda::take_registers<Roles::kConsumerRegisters>();
      if (cuda::uniform(own_channels<kSlice>()) >= busy_rows) return;
      sweep.compute(
          [&](int n) {
            shared.ring.wait(n);
            cuda::fence_async_proxy();
            return &shared.stages[n % kStages];
          },
          [&](int n) {
            __syncwarp();
            shared.ring.release(n);
          });
    }
  }
};

}  // namespace

void sweep_sm90(const Params& params, bool summarises, const Launch& launch) {
  sweep<Sm90>(params, summarises, launch);
}

}  // namespace fastattn::recurrence::delta
