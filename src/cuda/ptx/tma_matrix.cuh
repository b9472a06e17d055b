// Hopper's bulk copies from a matrix that is wider than a tile. One thread issues each.
#pragma once

#include <cstdint>

#include "cuda/ptx/tma.cuh"

namespace fastattn::cuda {

// Loads a tile from (row, column) of a map that holds one sequence, with boxes of at most the
// tile's rows. The barrier counts the bytes of the boxes.
template <class Shared>
__device__ __forceinline__ void load_tile_at(Shared& tile, const SequenceMap& map, int row,
                                             int column, Barrier& barrier, Use use = Use::kAny) {
  const Box box = locate(map, {0, 0, 0, map.tokens}, row);
  uint64_t policy = evict_first();
  if (use == Use::kAny) asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
#pragma unroll
  for (int slab = 0; slab < Shared::kColumns; slab += 64) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(tile.address(0, slab)),
        "l"(&map.map), "r"(column + slab), "r"(box.row), "r"(box.low), "r"(box.high),
        "r"(barrier.address()), "l"(policy)
        : "memory");
  }
}

}  // namespace fastattn::cuda
