// Transposing blocks of 16-bit values that a warp holds in registers.
#pragma once

#include "cuda/tile.cuh"

namespace fastattn::cuda {

// One 8 x 8 matrix.
__device__ __forceinline__ uint32_t transposed(uint32_t matrix) {
  uint32_t result = 0;
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(matrix));
  return result;
}

// Turns a product's left operand into a right one with the same rows, and back.
__device__ __forceinline__ Block across_first(const Block& block) {
  return {{block.x[0], block.x[2], block.x[1], block.x[3]}};
}

// Writes column c of a block to row row_of(c) of a tile, from `column` on.
template <class Shared, class RowOf>
__device__ __forceinline__ void store_transposed(Shared& tile, int column, const Block& block,
                                                 const RowOf& row_of) {
#if __CUDA_ARCH__ >= 900
  const int row = row_of(lane_index() % 8 + lane_index() / 16 * 8);
  const uint32_t address = tile.address(0, column, Shared::offset(row, lane_index() & 8));
  const auto& x = block.x;
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
      "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3])
      : "memory");
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t inner =
        Shared::offset(row_of(lane_row() + i / 2 * 8), lane_column() + i % 2 * 8);
    store_shared(tile.address(0, column, inner), transposed(block.x[i]));
  }
#endif
}

}  // namespace fastattn::cuda
