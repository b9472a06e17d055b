// An operand of wgmma that is only one step deep.
#pragma once

#include <cstdint>

#include "cuda/ptx/tile.cuh"

namespace fastattn::cuda {

// For a sum along its rows, whose permutation is the 32-byte swizzle.
template <class T, int kRows>
__device__ __forceinline__ uint64_t strip_descriptor(const Tile<T, kRows, 16>& strip) {
  constexpr uint64_t kEightRows = uint64_t{256 >> 4} << 32, kSwizzle = uint64_t{3} << 62;
  return kSwizzle | kEightRows | (strip.address(0, 0) >> 4) + (1 << 16);
}

}  // namespace fastattn::cuda
