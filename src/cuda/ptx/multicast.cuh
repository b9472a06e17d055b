// Two blocks of a cluster that need the same tiles, and each load half of them for both.
#pragma once

#include <cstdint>

#include "cuda/ptx/tma.cuh"

namespace fastattn::cuda {

// A buffer is free when both blocks' consumers have released it. The cluster must synchronise
// between initialize() and any other call.
template <int kStages>
class PairedRing : Ring<kStages> {
 public:
  using Ring<kStages>::stage, Ring<kStages>::acquire, Ring<kStages>::wait;

  __device__ __forceinline__ void initialize(int producer_arrivals, int consumer_warps) {
    Ring<kStages>::initialize(producer_arrivals, 2 * consumer_warps);
  }
  __device__ __forceinline__ void release(uint32_t step) {
    if (lane_index() >= 2) return;
    const uint32_t own = this->empty_[stage(step)].address();
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(own),
        "r"(lane_index())
        : "memory");
  }
  // By the producer, after `steps` of them. The other block's releases must not find this one gone.
  __device__ __forceinline__ void drain(uint32_t steps) {
    for (int i = 0; i < kStages; ++i) acquire(steps + i);
  }
};

// Loads one box from (row + offset, column) of a map that holds one sequence, to both blocks' tiles
// from their row `offset`. Each block's barrier counts it.
template <class Shared>
__device__ __forceinline__ void load_for_both(Shared& tile, const SequenceMap& map, int row,
                                              int column, int offset, Barrier& barrier) {
  static_assert(Shared::kColumns == 64);
  const Box box = locate(map, {0, 0, 0, map.tokens}, row + offset);
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(tile.address(offset, 0)),
      "l"(&map.map), "r"(column), "r"(box.row), "r"(box.low), "r"(box.high), "r"(barrier.address()),
      "h"(uint16_t{3})
      : "memory");
}

}  // namespace fastattn::cuda
