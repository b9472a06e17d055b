// Hopper's bulk copies. One thread issues each.
#pragma once

#include <cstdint>

#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/streaming.cuh"
#include "cuda/ptx/tile.cuh"
#include "cuda/runtime/tensor_map.h"

namespace fastattn::cuda {

// One head of one sequence.
struct SequenceSpan {
  int batch, head, start, length;
};

__device__ __forceinline__ void prefetch(const SequenceMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map.map) : "memory");
}

// True in one lane of a whole warp, the same each time. It issues the warp's bulk writes, for the
// compiler wraps those of any other lone lane in a loop.
__device__ __forceinline__ bool is_elected() {
  uint32_t elected = 0;
  asm volatile("{ .reg .pred own; elect.sync _|own, 0xffffffff; selp.u32 %0, 1, 0, own; }"
               : "=r"(elected));
  return elected != 0;
}

// Closes a group of this thread's bulk writes.
__device__ __forceinline__ void commit_bulk_writes() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// kLast marks the lines of a copy as evict_first().
enum class Use : uint8_t { kAny, kLast };

// Coordinates in a SequenceMap.
struct Box {
  uint32_t row, low, high;

  [[nodiscard]] __device__ __forceinline__ Box moved(int tokens) const {
    return {row + tokens, low, high};
  }
  // By a whole warp: see cuda::uniform().
  [[nodiscard]] __device__ __forceinline__ Box uniform() const {
    const auto of = [](uint32_t value) -> uint32_t {
      return cuda::uniform(static_cast<int>(value));
    };
    return {of(row), of(low), of(high)};
  }
};

// Of the sequence's tokens from `row` on. They are pinned, so that the arithmetic is done before
// the wait for a free buffer.
__device__ __forceinline__ Box locate(const SequenceMap& map, const SequenceSpan& span, int row) {
  const uint64_t place = map.origin + span.batch * map.batch_bytes + span.head * map.head_bytes +
                         (span.start + span.length) * map.token_bytes;
  Box box{static_cast<uint32_t>(map.tokens - span.length + row),
          static_cast<uint32_t>(place % (uint64_t{1} << SequenceMap::kLowBits) / 16),
          static_cast<uint32_t>(place >> SequenceMap::kLowBits)};
  pin(box.row), pin(box.low), pin(box.high);
  return box;
}

// Loads a box, from feature `first`, to the tile's rows from `offset`.
template <class Shared>
__device__ __forceinline__ void load_box(Shared& tile, int offset, const SequenceMap& map, Box box,
                                         Barrier& barrier, Use use = Use::kAny, int first = 0) {
#pragma unroll
  for (int column = 0; column < Shared::kColumns; column += 64) {
    if (use == Use::kLast) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
          ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(
              tile.address(offset, column)),
          "l"(&map.map), "r"(first + column), "r"(box.row), "r"(box.low), "r"(box.high),
          "r"(barrier.address()), "l"(evict_first())
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
          "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(tile.address(offset, column)),
          "l"(&map.map), "r"(first + column), "r"(box.row), "r"(box.low), "r"(box.high),
          "r"(barrier.address())
          : "memory");
    }
  }
}

// Brings the first kColumns features of a box into L2.
template <int kColumns>
__device__ __forceinline__ void prefetch_box(const SequenceMap& map, Box box) {
#pragma unroll
  for (int column = 0; column < kColumns; column += 64) {
    asm volatile(
        "cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map.map),
        "r"(column), "r"(box.row), "r"(box.low), "r"(box.high));
  }
}

// A warp fills a tile with boxes of `run` tokens, the one at each offset from token(offset). The
// barrier counts sizeof(tile) bytes.
template <class Shared, class Token>
__device__ __forceinline__ void load_tile(Shared& tile, const SequenceMap& map,
                                          const SequenceSpan& span, int run, const Token& token,
                                          Barrier& barrier, Use use = Use::kAny) {
  const int offset = lane_index() * run;
  if (run == Shared::kRows ? lane_index() == 0 : offset < Shared::kRows) {
    const int own = run == Shared::kRows ? 0 : offset;
    load_box(tile, own, map, locate(map, span, token(own)), barrier, use);
  }
}

// Starts to write a box from feature `column`, out of a slab of a tile at the address `source`.
template <Use kUse>
__device__ __forceinline__ void store_box(const SequenceMap& map, Box box, int column,
                                          uint32_t source) {
  if constexpr (kUse == Use::kLast) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group.L2::cache_hint "
        "[%0, {%1, %2, %3, %4}], [%5], %6;" ::"l"(&map.map),
        "r"(column), "r"(box.row), "r"(box.low), "r"(box.high), "r"(source), "l"(evict_first())
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(
            &map.map),
        "r"(column), "r"(box.row), "r"(box.low), "r"(box.high), "r"(source)
        : "memory");
  }
}

// A warp starts to write its 16 rows to the features from `column` of a box, in a map with boxes of
// 16. They pass through a tile's rows from `row`, which the warp's wait_for_bulk_reads() frees.
// Ordinary stores that find L2 busy would hold up every warp's access to shared memory.
template <Use kUse = Use::kAny, int kColumns, class Shared>
__device__ __forceinline__ void send_rows(const SequenceMap& map, Box box, int column,
                                          const Fragment<kColumns>& values, Shared& staging,
                                          int row = 0) {
  static_assert(kColumns % 64 == 0);
  store_fragment(staging, row, 0, pack<typename Shared::Element>(values));
  fence_async_proxy();
  __syncwarp();
  if (is_elected()) {
#pragma unroll
    for (int c = 0; c < kColumns; c += 64)
      store_box<kUse>(map, box, column + c, staging.address(row, c));
    commit_bulk_writes();
  }
  __syncwarp();
}

// Copies a tile that global memory already holds in its shared-memory layout.
template <class Shared>
__device__ __forceinline__ void load_image(Shared& tile, const Shared* source, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(&tile)),
      "l"(source), "n"(sizeof(Shared)), "r"(barrier.address())
      : "memory");
}

// Copies floats from shared memory to global memory, or adds them there, atomically by element.
__device__ __forceinline__ void bulk_write(float* destination, uint32_t source, int bytes,
                                           bool adds) {
  if (adds) {
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(
                     destination),
                 "r"(source), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(destination),
                 "r"(source), "r"(bytes)
                 : "memory");
  }
}

// Waits until this thread's groups of bulk writes are complete, but for the latest kPending.
template <int kPending = 0>
__device__ __forceinline__ void wait_for_bulk_writes() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(kPending) : "memory");
}

// Waits until they have read their sources.
__device__ __forceinline__ void wait_for_bulk_reads() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

}  // namespace fastattn::cuda
