// How Hopper's warps and blocks wait for each other: barriers, the ring of buffers between a
// producer and its consumers, clusters, and the producer's and consumers' roles.
#pragma once

#include <cstdint>

#include "cuda/ptx/shared_memory.cuh"
#include "cuda/ptx/warp.cuh"

namespace fastattn::cuda {

// Orders this thread's ordinary accesses to shared memory before those of TMA and wgmma.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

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
  // That, or if the thread has `stored` its data itself, an arrival that wgmma may rely on.
  __device__ __forceinline__ void arrive_after_loads(bool stored) {
    if (!stored) return arrive_after_copies();
    fence_async_proxy();
    arrive();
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

// The barriers of a pipeline of kStages buffers. The producer and each consumer count their own
// steps; step n uses buffer stage(n).
template <int kStages>
class Ring {
 public:
  static_assert((kStages & (kStages - 1)) == 0, "the step counters may wrap around");
  static __device__ __forceinline__ uint32_t stage(uint32_t step) { return step % kStages; }

  __device__ __forceinline__ void initialize(int producer_arrivals, int consumer_warps) {
    for (int index = 0; index < kStages; ++index) {
      full_[index].initialize(producer_arrivals);
      empty_[index].initialize(consumer_warps);
    }
  }
  // The producer waits for a free buffer, and gets the barrier to signal when it is full.
  __device__ __forceinline__ Barrier& acquire(uint32_t step) {
    empty_[stage(step)].wait(parity(step) ^ 1);
    return full_[stage(step)];
  }
  __device__ __forceinline__ void wait(uint32_t step) { full_[stage(step)].wait(parity(step)); }
  // By each consumer warp, when all its lanes are done with the buffer.
  __device__ __forceinline__ void release(uint32_t step) {
    if (lane_index() == 0) empty_[stage(step)].arrive();
  }

 protected:
  static __device__ __forceinline__ uint32_t parity(uint32_t step) { return step / kStages % 2; }
  Barrier full_[kStages], empty_[kStages];
};

// A hardware barrier for some of a block's threads. Number 0 is __syncthreads(). Warps may wait for
// each other at different places in the code, which `bar.sync` would forbid.
struct NamedBarrier {
  int id, threads;

  __device__ __forceinline__ void sync() const {
    asm volatile("barrier.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
  }
  // Where all that wait do so here. Before Hopper, this leaves ptxas more registers.
  __device__ __forceinline__ void sync_aligned() const {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
  }
  __device__ __forceinline__ void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
  }
};

// Orders this thread's ordinary accesses to global memory with its bulk copies, both ways.
__device__ __forceinline__ void fence_global_async_proxy() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

// Hopper's clusters: blocks that run at the same time, and can reach each other's shared memory.

// Every thread of the cluster arrives, and may then wait for all the others. The plain form
// publishes the thread's writes; the relaxed one tells only that its block has started.
__device__ __forceinline__ void cluster_arrive() {
  asm volatile("barrier.cluster.arrive;" ::: "memory");
}
__device__ __forceinline__ void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;");
}
__device__ __forceinline__ void cluster_wait() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

// Writes to the place that `own` has in the shared memory of the cluster's first block.
__device__ __forceinline__ void store_in_first_block(const float& own, float value) {
  uint32_t address = 0;
  asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(address) : "r"(shared_address(&own)));
  asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(address), "f"(value) : "memory");
}

// Warp specialisation on Hopper.

// By a whole warpgroup, which then has this many registers for each thread.
template <int kRegisters>
__device__ __forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ __forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// A block of one producer warp and kConsumers warpgroups, of which kResident share an SM.
template <int kConsumers, int kResident, int kLeastProducerRegisters = 24>
struct Roles {
  // A lone consumer has registers enough. Otherwise the producer's whole warpgroup is launched, to
  // give its registers up.
  static constexpr bool kShiftsRegisters = kConsumers > 1;
  static constexpr int kConsumerWarps = 4 * kConsumers;
  static constexpr int kThreads = 32 * (kConsumerWarps + (kShiftsRegisters ? 4 : 1));
  static constexpr int kBlockRegisters =
      512 / kResident / (kConsumers + 1) / 8 * 8 * (kConsumers + 1);
  static constexpr int kConsumerRegisters =
      (kBlockRegisters - kLeastProducerRegisters) / kConsumers / 8 * 8;
  static constexpr int kProducerRegisters = kBlockRegisters - kConsumers * kConsumerRegisters;

  // Calls produce() in one warp and consume(warp) in the consumers' warps.
  // With kShiftsRegisters, three spare warps call assist(0) to assist(2), if that is given.
  template <class Produce, class Consume, class... Assist>
  static __device__ __forceinline__ void run(const Produce& produce, const Consume& consume,
                                             const Assist&... assist) {
    const int warp = warp_index();
    if (warp >= kConsumerWarps) {
      if constexpr (kShiftsRegisters) give_up_registers<kProducerRegisters>();
      if (warp == kConsumerWarps) produce();
      if (kShiftsRegisters && warp > kConsumerWarps) (assist(warp - kConsumerWarps - 1), ...);
    } else {
      if constexpr (kShiftsRegisters) take_registers<kConsumerRegisters>();
      consume(warp);
    }
  }
};

}  // namespace fastattn::cuda
