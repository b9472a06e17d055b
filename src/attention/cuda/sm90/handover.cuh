// How a warpgroup's turns at dQ end in a deterministic call. A release stalls its warp for a trip
// to L2, so where the block has warps to spare, one of those makes it for the warpgroup.
#pragma once

#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/grid.cuh"
#include "cuda/ptx/tma.cuh"

namespace fastattn::attention {

// In shared memory. The warpgroup's four warps call end() equally often.
template <bool kAssisted>
class Handover {
 public:
  // By one thread.
  __device__ __forceinline__ void initialize() {
    if constexpr (kAssisted) ring_.initialize(4, 1);
    for (int warp = 0; warp < 4; ++warp) held_[warp] = nullptr, rounds_[warp] = 0;
  }

  // The warp has taken the turn of this counter.
  __device__ __forceinline__ void hold(int warp, int32_t* counter) {
    if (cuda::lane_index() == 0) held_[warp] = counter;
  }

  // Ends the turn that the warp holds, if any, once its additions are complete. The block's last
  // call says so.
  __device__ __forceinline__ void end(int warp, bool last = false) {
    if (cuda::lane_index() == 0) {
      cuda::wait_for_bulk_writes();
      if constexpr (kAssisted) {
        cuda::Barrier& full = ring_.acquire(rounds_[warp]++);
        ended_[warp] = held_[warp];
        if (warp == 0) last_ = last;
        full.arrive();
      } else {
        release(held_[warp]);
      }
      held_[warp] = nullptr;
    }
    __syncwarp();
  }

  // By the spare warp.
  __device__ __forceinline__ void assist() {
    for (uint32_t round = 0;; ++round) {
      ring_.wait(round);
      int32_t* counter = cuda::lane_index() < 4 ? ended_[cuda::lane_index()] : nullptr;
      const bool last = last_;
      __syncwarp();
      ring_.release(round);
      release(counter);
      if (last) return;
    }
  }

 private:
  static __device__ __forceinline__ void release(int32_t* counter) {
    if (counter == nullptr) return;
    cuda::fence_global_async_proxy();
    cuda::release_semaphore(counter);
  }

  cuda::Ring<1> ring_;
  int32_t *held_[4], *ended_[4];
  uint32_t rounds_[4];
  bool last_;
};

}  // namespace fastattn::attention
