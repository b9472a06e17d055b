// Filling a tile with rows that lie anywhere. A warp takes kRows of the tile from `first_row`, a
// multiple of 8, and lane n gives the address of row n, or null for zeros. Columns past `width` are
// zeros too, but in a tile of more than 256 only to the end of their slab.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/ptx/float8.cuh"
#include "cuda/ptx/streaming.cuh"
#include "cuda/ptx/tile.cuh"

namespace fastattn::cuda {

template <class Element>
__device__ __forceinline__ Element* address_in_lane(Element* own, int lane) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a shuffle moves only integers
  return reinterpret_cast<Element*>(__shfl_sync(kAllLanes, reinterpret_cast<uint64_t>(own), lane));
}

template <class Shared>
__device__ __forceinline__ bool fills_slab(int column, int width) {
  return Shared::kColumns <= 256 || column < width;
}

// With asynchronous copies, of data that may be used kOnce.
template <int kRows, bool kOnce = false, class Shared>
__device__ __forceinline__ void load_scattered_rows(Shared& tile, int first_row,
                                                    const uint16_t* own, int width) {
  const int column = lane_index() % 8 * 8;
#pragma unroll 2
  for (int first = 0; first < kRows; first += 4) {
    const int row = first + lane_index() / 8;
    const uint16_t* from = address_in_lane(own, row);
    const int rest = from != nullptr ? width - column : 0;
#pragma unroll
    for (int c = 0; c < Shared::kColumns; c += 64) {
      if (!fills_slab<Shared>(c, width)) continue;
      const uint32_t to = tile.address(first_row, c, Shared::offset(row, column));
      if constexpr (kOnce) {
        copy_once_async(to, from + column + c, c < rest);
      } else {
        copy_async<16>(to, from + column + c, c < rest);
      }
    }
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
