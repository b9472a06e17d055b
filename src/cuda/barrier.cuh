// Hopper's barriers, and the ring of buffers between a producer and its consumers.
#pragma once

#include <cstdint>

#include "cuda/shared_memory.cuh"
#include "cuda/warp.cuh"

namespace fastattn::cuda {

// An mbarrier in shared memory.
class Barrier {
 public:
  __device__ __forceinline__ void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }
  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  // One arrival; the phase also waits for this many bytes of bulk copies.
  __device__ __forceinline__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }
  // One arrival, once this thread's copy_async calls have landed.
  __device__ __forceinline__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }
  __device__ __forceinline__ void wait(uint32_t parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }
  [[nodiscard]] __device__ __forceinline__ uint32_t address() const {
    return shared_address(&state_);
  }

 private:
  uint64_t state_;
};

// The barriers of kStages buffers that are filled and emptied in turn. Each side counts its own
// turns; turn n uses buffer stage(n).
template <int kStages>
class Ring {
 public:
  static_assert((kStages & (kStages - 1)) == 0, "the turn counters may wrap around");
  static __device__ __forceinline__ uint32_t stage(uint32_t turn) { return turn % kStages; }

  __device__ __forceinline__ void initialize(int producer_arrivals, int consumer_warps) {
    for (int index = 0; index < kStages; ++index) {
      full_[index].initialize(producer_arrivals);
      empty_[index].initialize(consumer_warps);
    }
  }
  // The producer waits for a free buffer, and gets the barrier to signal when it is full.
  __device__ __forceinline__ Barrier& acquire(uint32_t turn) {
    empty_[stage(turn)].wait(parity(turn) ^ 1);
    return full_[stage(turn)];
  }
  __device__ __forceinline__ void wait(uint32_t turn) { full_[stage(turn)].wait(parity(turn)); }
  // By each consumer warp, when all its lanes are done with the buffer.
  __device__ __forceinline__ void release(uint32_t turn) {
    if (lane_index() == 0) empty_[stage(turn)].arrive();
  }

 private:
  static __device__ __forceinline__ uint32_t parity(uint32_t turn) { return turn / kStages % 2; }
  Barrier full_[kStages], empty_[kStages];
};

// Barrier 0 is __syncthreads, so `id` starts at 1.
__device__ __forceinline__ void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

__device__ __forceinline__ void named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Orders this thread's ordinary accesses to shared memory before those of TMA and wgmma.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Orders this thread's ordinary accesses to global memory with its bulk copies, both ways.
__device__ __forceinline__ void fence_global_async_proxy() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

}  // namespace fastattn::cuda
