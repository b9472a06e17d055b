// A warp's 16 x 16 matrices, and their products with a chunk's tiles.
#pragma once

#include "cuda/mma.cuh"
#include "cuda/transpose.cuh"
#include "rwkv/multihead/cuda/passes.h"
#include "rwkv/multihead/cuda/work.cuh"

namespace fastattn::rwkv::multihead {

inline constexpr int kChunkThreads = 128;

using cuda::Block;
using Square = cuda::Fragment<16>;
using Tile = cuda::Tile<kChunk, kWidth>;  // [token, channel]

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

// What rounded() drops.
template <class T>
__device__ __forceinline__ Block low_piece(const Square& square) {
  Square rest = widened<T>(rounded<T>(square));
#pragma unroll
  for (int i = 0; i < 8; ++i) rest.x[i] = square.x[i] - rest.x[i];
  return rounded<T>(rest);
}

// sum += left . right'
template <class T>
__device__ __forceinline__ void add_product(float* sum, const Block& left, const Block& right) {
  cuda::mma_block<T, T>(sum, left, cuda::across_first(right));
}

// Sixteen of a tile's columns, as they are stored or transposed.
__device__ __forceinline__ Block by_token(const Tile& tile, int column) {
  return cuda::load_left<cuda::Sum::kAlongRows>(tile, 0, column);
}
__device__ __forceinline__ Block by_channel(const Tile& tile, int column) {
  return cuda::load_left<cuda::Sum::kDownRows>(tile, column, 0);
}

struct FineTile {
  const Tile &high, &low;
};

// A Square on the left is rounded as finely as the tile on the right.
template <class T, cuda::Sum kSum, class Left, class Right>
__device__ __forceinline__ void add_tile_product(float* sum, const Left& left, const Right& right,
                                                 int column) {
  constexpr bool kFine = std::is_same_v<Right, FineTile>;
  const auto load = [&](const Tile& tile) {
    return kSum == cuda::Sum::kAlongRows ? cuda::load_right<kSum>(tile, 0, column)
                                         : cuda::load_right<kSum>(tile, column, 0);
  };
  if constexpr (!std::is_same_v<Left, Square>) {
    if constexpr (kFine) {
      cuda::mma_block<T, T>(sum, left, load(right.high));
      cuda::mma_block<T, T>(sum, left, load(right.low));
    } else {
      cuda::mma_block<T, T>(sum, left, load(right));
    }
  } else if constexpr (kFine) {
    const Block high = rounded<T>(left), low = low_piece<T>(left), other = load(right.high);
    cuda::mma_block<T, T>(sum, high, other);
    cuda::mma_block<T, T>(sum, low, other);
    cuda::mma_block<T, T>(sum, high, load(right.low));
  } else {
    cuda::mma_block<T, T>(sum, rounded<T>(left), load(right));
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

__device__ __forceinline__ int own_channels() { return thread_index() / 32 * 16; }

__device__ __forceinline__ void store_by_channel(Tile& tile, const Block& block) {
  cuda::store_transposed(tile, own_channels(), block, [](int token) { return token; });
}

}  // namespace fastattn::rwkv::multihead
