// Filling a tile with rows that lie anywhere. A warp takes kRows of the tile from `first_row`, a
// multiple of 8, and lane n gives the address of row n, or null for zeros. Columns past `width` are
// zeros too.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cuda/ptx/float8.cuh"
#include "cuda/ptx/streaming.cuh"
#include "cuda/ptx/tile.cuh"

namespace fastattn::cuda {

template <class Element>
__device__ __forceinline__ Element* address_in_lane(Element* own, int lane) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a shuffle moves only integers
  return reinterpret_cast<Element*>(__shfl_sync(kAllLanes, reinterpret_cast<uint64_t>(own), lane));
}

// As copy_async<16>(), or with kOnce copy_once_async(), at constant offsets in bytes. A copy holds
// on to its address registers for a while, so those that each needed their own would wait for each
// other.
template <bool kOnce, int kTo, int kFrom>
__device__ __forceinline__ void copy_at_async(uint32_t to, const void* from, bool valid) {
  if constexpr (kOnce) {
    asm volatile(
        "{ .reg .pred zeros; setp.eq.u32 zeros, %2, 0;\n"
        "cp.async.cg.shared.global.L2::cache_hint [%0 + %3], [%1 + %4], 16, zeros, %5; }" ::"r"(to),
        "l"(from), "r"(valid ? 1 : 0), "n"(kTo), "n"(kFrom), "l"(evict_first())
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred zeros; setp.eq.u32 zeros, %2, 0;\n"
        "cp.async.cg.shared.global [%0 + %3], [%1 + %4], 16, zeros; }" ::"r"(to),
        "l"(from), "r"(valid ? 1 : 0), "n"(kTo), "n"(kFrom)
        : "memory");
  }
}

// A thread copies its 16 bytes of a row in each slab of a tile, as far as the `bytes` from there on
// go.
template <class Shared, bool kOnce>
__device__ __forceinline__ void copy_across_async(uint32_t to, const void* from, int bytes) {
  if constexpr (kOnce) to = without_uniform_part(to, from);
  [&]<int... kSlab>(std::integer_sequence<int, kSlab...>) {
    (copy_at_async<kOnce, kSlab * Shared::kSlabBytes, kSlab * Shared::kRowBytes>(
         to, from, kSlab * Shared::kRowBytes < bytes),
     ...);
  }(std::make_integer_sequence<int, Shared::kColumns / Shared::kSlabColumns>{});
}

// With asynchronous copies, of data that may be used kOnce.
template <int kRows, bool kOnce = false, class Shared>
__device__ __forceinline__ void load_scattered_rows(Shared& tile, int first_row,
                                                    const uint16_t* own, int width) {
  const int column = lane_index() % 8 * 8;
#pragma unroll 4
  for (int first = 0; first < kRows; first += 4) {
    const int row = first + lane_index() / 8;
    const uint16_t* from = address_in_lane(own, row);
    copy_across_async<Shared, kOnce>(tile.address(first_row, 0, Shared::offset(row, column)),
                                     from + column, from != nullptr ? 2 * (width - column) : 0);
  }
}

// From E4M3, through registers.
template <int kRows, class Shared>
__device__ __forceinline__ void convert_scattered_rows(Shared& tile, int first_row,
                                                       const uint8_t* own, int width) {
  constexpr int kSlabs = Shared::kColumns / 64, kPasses = std::clamp(8 / kSlabs, 1, kRows / 4);
  static_assert(kRows % (4 * kPasses) == 0);
  const int column = lane_index() % 8 * 8;
#pragma unroll 1
  for (int first = 0; first < kRows; first += 4 * kPasses) {
    uint2 bytes[kPasses][kSlabs] = {};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const uint8_t* from = address_in_lane(own, first + 4 * pass + lane_index() / 8);
      const int rest = from != nullptr ? width - column : 0;
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        if (64 * slab < rest)
          bytes[pass][slab] = __ldg(reinterpret_cast<const uint2*>(from + column + 64 * slab));
      }
    }
#pragma unroll
    for (int i = 0; i < kPasses * kSlabs; ++i) {
      const auto [low, high] = bytes[i / kSlabs][i % kSlabs];
      const auto pair = [](uint32_t two) { return float8_to_pair<typename Shared::Element>(two); };
      const uint32_t inner = Shared::offset(first + i / kSlabs * 4 + lane_index() / 8, column);
      store_shared(tile.address(first_row, i % kSlabs * 64, inner),
                   {pair(low), pair(low >> 16), pair(high), pair(high >> 16)});
    }
  }
}

}  // namespace fastattn::cuda
