// A warp's 16 x 16 matrices, and their products with a chunk's tiles.
#pragma once

#include "cuda/ptx/mma.cuh"
#include "recurrence/cuda/passes.h"
#include "recurrence/cuda/work.cuh"

namespace fastattn::recurrence {

inline constexpr int kChunkThreads = 128;

using cuda::Block;
using Square = cuda::Fragment<16>;
template <class T>
using Tile = cuda::Tile<T, kChunk, kWidth>;  // [token, channel]

template <class T>
__device__ __forceinline__ Block rounded(const Square& square) {
  return cuda::pack<T>(square).block[0];
}

template <class T>
__device__ __forceinline__ Square widened(const Block& block) {
  Square square;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 pair = cuda::unpack_pair<T>(block.x[i]);
    square.x[2 * i] = pair.x, square.x[2 * i + 1] = pair.y;
  }
  return square;
}

// A matrix as the sum of two 16-bit ones: its rounded values, and what that rounding drops.
struct FineBlock {
  Block high, low;
};
template <class T>
struct FineTile {
  const Tile<T>&high, &low;
};

// A mask of the thread's two entries of an 8 x 8 matrix, for which keep(row, column).
template <class Keep>
__device__ __forceinline__ uint32_t entries_where(const Keep& keep) {
  return (keep(cuda::lane_row(), cuda::lane_column()) ? 0xFFFF : 0) |
         (keep(cuda::lane_row(), cuda::lane_column() + 1) ? 0xFFFF0000 : 0);
}
__device__ __forceinline__ uint32_t diagonal_entries() {
  return entries_where([](int row, int column) { return row == column; });
}

// The whole warp calls it. A product with -I subtracts the high piece in two instructions, where
// widening and subtracting take sixteen.
template <cuda::Float16Bit T>
__device__ __forceinline__ FineBlock finely_rounded(Square square) {
  constexpr uint32_t kMinusOnes = std::is_same_v<T, cuda::Half> ? 0xBC00BC00 : 0xBF80BF80;
  const uint32_t diagonal = diagonal_entries() & kMinusOnes;
  const Block high = rounded<T>(square);
  cuda::mma_k8<T>(&square.x[0], &high.x[0], diagonal);
  cuda::mma_k8<T>(&square.x[4], &high.x[2], diagonal);
  return {high, rounded<T>(square)};
}

template <class T, bool kFine>
__device__ __forceinline__ auto rounded_to(const Square& square) {
  if constexpr (kFine) {
    return finely_rounded<T>(square);
  } else {
    return rounded<T>(square);
  }
}

// change(piece), for each piece of an operand.
template <class Change>
__device__ __forceinline__ Block each_piece(const Block& block, const Change& change) {
  return change(block);
}
template <class T, class Change>
__device__ __forceinline__ Block each_piece(const Tile<T>& tile, const Change& change) {
  return change(tile);
}
template <class Fine, class Change>
__device__ __forceinline__ FineBlock each_piece(const Fine& fine, const Change& change) {
  return {change(fine.high), change(fine.low)};
}

__device__ __forceinline__ Block high_piece(const Block& block) { return block; }
__device__ __forceinline__ Block high_piece(const FineBlock& fine) { return fine.high; }

// sum += left . right, for blocks that are fine or not. Two low pieces give too little to count.
template <class T, class Left, class Right>
__device__ __forceinline__ void add_pieces(float* sum, const Left& left, const Right& right) {
  cuda::mma_block<T, T>(sum, high_piece(left), high_piece(right));
  if constexpr (std::is_same_v<Right, FineBlock>)
    cuda::mma_block<T, T>(sum, high_piece(left), right.low);
  if constexpr (std::is_same_v<Left, FineBlock>)
    cuda::mma_block<T, T>(sum, left.low, high_piece(right));
}

// sum += left . right'
template <class T, class Left, class Right>
__device__ __forceinline__ void add_product(float* sum, const Left& left, const Right& right) {
  add_pieces<T>(sum, left,
                each_piece(right, [](const Block& piece) { return cuda::across_first(piece); }));
}

// Sixteen of a tile's columns, as they are stored or transposed.
template <class T>
__device__ __forceinline__ Block by_token(const Tile<T>& tile, int column) {
  return cuda::load_left<cuda::Sum::kAlongRows>(tile, 0, column);
}
template <class T>
__device__ __forceinline__ Block by_channel(const Tile<T>& tile, int column) {
  return cuda::load_left<cuda::Sum::kDownRows>(tile, column, 0);
}

// A Square on the left is rounded as finely as the tile on the right.
template <class T, cuda::Sum kSum, class Left, class Right>
__device__ __forceinline__ void add_tile_product(float* sum, const Left& left, const Right& right,
                                                 int column) {
  const auto loaded = each_piece(right, [&](const Tile<T>& tile) {
    return kSum == cuda::Sum::kAlongRows ? cuda::load_right<kSum>(tile, 0, column)
                                         : cuda::load_right<kSum>(tile, column, 0);
  });
  if constexpr (std::is_same_v<Left, Square>) {
    add_pieces<T>(sum, rounded_to<T, std::is_same_v<Right, FineTile<T>>>(left), loaded);
  } else {
    add_pieces<T>(sum, left, loaded);
  }
}

// sum += left . (sixteen of a tile's columns, summed over the channels)', or over the tokens.
template <class T, class Left, class Right>
__device__ __forceinline__ void add_over_channels(float* sum, const Left& left, const Right& tile,
                                                  int column) {
  add_tile_product<T, cuda::Sum::kAlongRows>(sum, left, tile, column);
}
template <class T, class Left, class Right>
__device__ __forceinline__ void add_over_tokens(float* sum, const Left& left, const Right& tile,
                                                int column) {
  add_tile_product<T, cuda::Sum::kDownRows>(sum, left, tile, column);
}

__device__ __forceinline__ int own_channels() { return (thread_index() & 96) / 2; }

template <class T>
__device__ __forceinline__ void store_by_channel(Tile<T>& tile, const Block& block) {
  cuda::store_transposed(tile, own_channels(), block, [](int token) { return token; });
}

}  // namespace fastattn::recurrence
