// The sweeps by mma.sync.
#include "recurrence/delta/chunked/sweep.cuh"

namespace fastattn::recurrence::delta {
namespace {

struct Sm80 {
  static constexpr int kThreads = kComputingThreads, kRowsAtOnce = 16;

  template <class Stage>
  struct Shared {
    Stage stages[1];
    static_assert(sizeof(Stage) <= kPortableSharedBytes);
  };

  template <Sum kSum, bool kTriangle, bool kAdds, class Result, class Left, class Right>
  static __device__ __forceinline__ void start(Result& sum, const Left& left, const Right& tile) {
    if (!kAdds) sum = {};
    add_blocks<kSum, kTriangle>(sum, left, [&](int row, int column) {
      constexpr bool kAlong = kSum == Sum::kAlongRows;
      return cuda::load_block<kAlong, !kAlong>(tile, 16 * row, 16 * column);
    });
  }
  template <int kPending, class... Results>
  static __device__ __forceinline__ void finish(Results&... /*sums*/) {}

  //   wait: all warps   store results (n - 1)   load (n)   wait: copies   step (n)
  template <class Stage, class Sweep>
  static __device__ __forceinline__ void run(Shared<Stage>& shared, const Sweep& sweep) {
    shared.stages[0].template clear_matrices<kThreads>();
    const auto mover = sweep.template mover<kThreads>();
    const auto acquire = [&](int n) -> Stage& {
      __syncthreads();
      mover.move(shared.stages[0], n - 1, n);
      cuda::finish_copies();
      return shared.stages[0];
    };
    sweep.compute(acquire, [](int) {});
    acquire(sweep.steps());
  }
};

}  // namespace

void sweep_sm80(const Params& params, bool summarises, const Launch& launch) {
  sweep<Sm80>(params, summarises, launch);
}

}  // namespace fastattn::recurrence::delta
