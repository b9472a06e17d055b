// Hopper's clusters: blocks that run at the same time, and can reach each other's shared memory.
#pragma once

#include <cstdint>

#include "cuda/shared_memory.cuh"

namespace fastattn::cuda {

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

}  // namespace fastattn::cuda
