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
                       kRowsAtOnce = 64;

  template <class Stage>
  struct Shared {
    static constexpr int kBarriers = 4;  // a ring has a power of two
    static constexpr int stages(bool per_channel) {
      return 3 * Stage::bytes(per_channel) < kHopperSharedBytes ? 3 : 2;
    }
    static constexpr int bytes(bool per_channel) {
      return stages(per_channel) * Stage::bytes(per_channel);
    }

    alignas(Stage) unsigned char memory[std::max(bytes(false), bytes(true))];
    cuda::Ring<kBarriers> ring;
  };

  template <Sum kSum, bool kTriangle, bool kAdds, class Result, class Left, class Right>
  static __device__ __forceinline__ void start(Result& sum, Left& left, const Right& tile) {
    const auto right = cuda::SharedOperand<kSum, Right>(tile, 0);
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

  // With s stages:
  //
  //   producers:   wait: stage free (n - s)   load (n)   store results (n - s)   load values (n)
  //   consumers:   wait: stage full (n - 1)   step (n - 1)   free the stage, with the results in it
  template <class Stage, class Sweep>
  static __device__ __forceinline__ void run(Shared<Stage>& shared, const Sweep& sweep) {
    static_assert(sizeof(shared) <= kHopperSharedBytes);
    const int stages = shared.stages(sweep.per_channel());
    const auto stage = [&](uint32_t n) -> Stage& {
      const uint32_t index = stages == 3 ? n % 3 : n % 2;
      return reinterpret_cast<Stage&>(shared.memory[index * Stage::bytes(sweep.per_channel())]);
    };
    for (int n = 0; n < stages; ++n) stage(n).template clear_matrices<kThreads>();
    const int busy_rows = round_up(sweep.rows(), kRowsAtOnce);
    if (thread_index() == 0) shared.ring.initialize(kProducers, busy_rows / 16);
    cuda::fence_async_proxy();
    __syncthreads();
    if (cuda::warp_index() < kProducers / 32) {
      cuda::give_up_registers<Roles::kProducerRegisters>();
      const auto mover = sweep.template mover<kProducers>();
#pragma unroll 1
      for (int n = 0; n < sweep.steps() + stages; ++n) {
        uint32_t fine = mover.is_fine(n);
        cuda::Barrier& full = shared.ring.acquire(n);
        shared.ring.acquire(n - stages + shared.kBarriers);  // waits for the stage's last step
        mover.move(stage(n), n - stages, n);
        if (n < sweep.steps()) full.arrive_after_copies();
        cuda::pin(fine);
        if (fine != 0) mover.prefetch_lows(n);
      }
    } else {
      cuda::take_registers<Roles::kConsumerRegisters>();
      if (cuda::uniform(own_channels<kSlice>()) >= busy_rows) return;
      sweep.compute(
          [&](int n) -> Stage& {
            shared.ring.wait(n);
            cuda::fence_async_proxy();
            return stage(n);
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
