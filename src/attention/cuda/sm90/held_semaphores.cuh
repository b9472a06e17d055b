// How a warpgroup releases dQ's semaphores in a deterministic call. A release stalls its warp for a
// trip to L2, so where the block has warps to spare, one of those makes it for the warpgroup.
#pragma once

#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/grid.cuh"
#include "cuda/ptx/tma.cuh"

namespace fastattn::attention {

// In shared memory. The warpgroup's four warps call end() equally often.
template <bool kAssisted>
class HeldSemaphores {
 public:
  // By one thread.
  __device__ __forceinline__ void initialize() {
    if constexpr (kAssisted) ring_.initialize(4, 1);
    for (int warp = 0; warp < 4; ++warp) held_[warp] = nullptr, rounds_[warp] = 0;
  }

  // The warp has acquired this one.
  __device__ __forceinline__ void hold(int warp, int32_t* semaphore) {
    if (cuda::lane_index() == 0) held_[warp] = semaphore;
  }

  // Releases the one that the warp holds, if any, once its additions are complete. The block's last
  // call says so.
  __device__ __forceinline__ void end(int warp, bool last = false) {
    cuda::wait_for_bulk_writes();
    // A lone lane's wait would make ptxas take all that follows for divergent.
    cuda::Barrier* const full = kAssisted ? &ring_.acquire(rounds_[warp]) : nullptr;
    __syncwarp();
    if (cuda::lane_index() == 0) {
      if constexpr (kAssisted) {
        ended_[warp] = held_[warp];
        if (warp == 0) last_ = last;
        ++rounds_[warp];
        full->arrive();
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
      int32_t* semaphore = cuda::lane_index() < 4 ? ended_[cuda::lane_index()] : nullptr;
      const bool last = last_;
      __syncwarp();
      ring_.release(round);
      release(semaphore);
      if (last) return;
    }
  }

 private:
  static __device__ __forceinline__ void release(int32_t* semaphore) {
    if (semaphore == nullptr) return;
    cuda::fence_global_async_proxy();
    cuda::release_semaphore(semaphore);
  }

  cuda::Ring<1> ring_;
  int32_t *held_[4], *ended_[4];
  uint32_t rounds_[4];
  bool last_;
};

}  // namespace fastattn::attention
