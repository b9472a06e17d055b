// A warp's 16 x 16 matrices, and their products with a chunk's tiles.
#pragma once

#include "cuda/ptx/mma.cuh"
#include "recurrence/cuda/passes.h"
#include "recurrence/cuda/work.cuh"

namespace fastattn::recurrence {

// A warp for every 16 channels.
template <int kWidth>
inline constexpr int kChunkThreads = 2 * kWidth;

// A pair of tokens has a level: the highest bit in which their places in a square differ.
inline constexpr int kLevels = 4;

using cuda::Block;
using Square = cuda::Fragment<16>;
template <class T, int kWidth>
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
template <class Shared>
struct FineTile {
  const Shared &high, &low;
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

// A left operand of wgmma.
template <class T, int kColumns, bool kFine>
struct Pieces {
  static constexpr int kCount = kFine ? 2 : 1;
  cuda::PackedFragment<T, kColumns> pieces[kCount];
};

// finely_rounded() will not do beside wgmma. ptxas 13.0 lets its product overwrite a result of
// wgmma that is still needed.
template <class T, bool kFine, int kColumns>
__device__ __forceinline__ Pieces<T, kColumns, kFine> split(cuda::Fragment<kColumns> rows) {
  Pieces<T, kColumns, kFine> result{{cuda::pack<T>(rows)}};
  if constexpr (kFine) {
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i)
      rows.x[i] -= widened<T>(result.pieces[0].block[i / 8]).x[i % 8];
    result.pieces[1] = cuda::pack<T>(rows);
  }
  return result;
}

__device__ __forceinline__ Square times(const Square& left, const Square& right) {
  Square product;
#pragma unroll
  for (int i = 0; i < 8; ++i) product.x[i] = left.x[i] * right.x[i];
  return product;
}

// change(piece), for each piece of an operand.
template <class Change>
__device__ __forceinline__ Block each_piece(const Block& block, const Change& change) {
  return change(block);
}
template <class T, int kWidth, class Change>
__device__ __forceinline__ Block each_piece(const Tile<T, kWidth>& tile, const Change& change) {
  return change(tile);
}
template <class Fine, class Change>
__device__ __forceinline__ FineBlock each_piece(const Fine& fine, const Change& change) {
  return {change(fine.high), change(fine.low)};
}

template <class Matrix>
__device__ __forceinline__ Matrix diagonal_blocks(const Matrix& matrix, uint32_t mask) {
  return each_piece(matrix, [&](const Block& block) {
    return Block{{block.x[0] & mask, 0, 0, block.x[3] & mask}};
  });
}

template <class Matrix>
__device__ __forceinline__ Matrix other_blocks(const Matrix& matrix) {
  return each_piece(matrix,
                    [](const Block& block) { return Block{{0, block.x[1], block.x[2], 0}}; });
}

// The entries whose row and column differ in bit `level`, and in no higher one.
template <class Matrix>
__device__ __forceinline__ Matrix level_entries(const Matrix& matrix, int level) {
  if (level == 3) return other_blocks(matrix);
  return diagonal_blocks(
      matrix, entries_where([&](int row, int column) { return (row ^ column) >> level == 1; }));
}

// Of one of the thread's two rows. The whole warp calls it.
__device__ __forceinline__ float diagonal_entry(const Square& square, int half) {
  const int column = cuda::lane_row() - cuda::lane_column();
  const float own = column == 0 ? square.x[6 * half] : square.x[6 * half + 1];
  return cuda::lanes_sum<4>(column == 0 || column == 1 ? own : 0.0F);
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
template <class Shared>
__device__ __forceinline__ Block by_token(const Shared& tile, int column) {
  return cuda::load_left<cuda::Sum::kAlongRows>(tile, 0, column);
}
template <class Shared>
__device__ __forceinline__ Block by_channel(const Shared& tile, int column) {
  return cuda::load_left<cuda::Sum::kDownRows>(tile, column, 0);
}

// A Square on the left is rounded as finely as the tile on the right.
template <class T, cuda::Sum kSum, class Left, class Right>
__device__ __forceinline__ void add_tile_product(float* sum, const Left& left, const Right& right,
                                                 int column) {
  const auto loaded = each_piece(right, [&](const auto& tile) {
    return kSum == cuda::Sum::kAlongRows ? cuda::load_right<kSum>(tile, 0, column)
                                         : cuda::load_right<kSum>(tile, column, 0);
  });
  if constexpr (std::is_same_v<Left, Square>) {
    add_pieces<T>(sum, rounded_to<T, std::is_same_v<decltype(loaded), const FineBlock>>(left),
                  loaded);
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

template <int kWidth>
__device__ __forceinline__ int own_channels() {
  return (thread_index() & (kChunkThreads<kWidth> - 32)) / 2;
}

template <class T, int kWidth>
__device__ __forceinline__ Block own_by_channel(const Tile<T, kWidth>& tile) {
  return by_channel(tile, own_channels<kWidth>());
}

template <class T, int kWidth>
__device__ __forceinline__ void store_by_channel(Tile<T, kWidth>& tile, const Block& block) {
  cuda::store_transposed(tile, own_channels<kWidth>(), block, [](int token) { return token; });
}

// For moving a thread's part of a block at once.
__device__ __forceinline__ uint4 words_of(const Block& block) {
  return {block.x[0], block.x[1], block.x[2], block.x[3]};
}
__device__ __forceinline__ Block block_of(uint4 words) {
  return {{words.x, words.y, words.z, words.w}};
}

__device__ __forceinline__ void store_block(StoredBlock& to, const Block& block) {
#pragma unroll
  for (int i = 0; i < 4; ++i) to.words[i][cuda::lane_index()] = block.x[i];
}

// From shared memory: a product's left operand, and a right one whose rows are summed over.
__device__ __forceinline__ Block as_left(const StoredBlock& block) {
  return cuda::load_matrices<false>(cuda::shared_address(&block) + 16 * cuda::lane_index());
}
__device__ __forceinline__ Block as_right(const StoredBlock& block) {
  return cuda::load_matrices<true>(cuda::shared_address(&block) + 16 * cuda::lane_index());
}

// From shared memory.
__device__ __forceinline__ Block load_transposed(const StoredBlock& block) {
  const int lane = cuda::lane_index(), matrix = lane / 8 % 2 * 2 + lane / 16;
  return cuda::load_matrices<true>(cuda::shared_address(&block.words[matrix][lane % 8 * 4]));
}

template <int kColumns>
__device__ __forceinline__ Square square_of(const cuda::Fragment<kColumns>& rows, int index) {
  return rows.template columns<16>(16 * index);
}

// Whether a result shows that an operand overflowed. Only float16 has less range than the sums.
template <class T, int kColumns>
__device__ __forceinline__ bool overflowed(const cuda::Fragment<kColumns>& result) {
  bool found = false;
  if constexpr (std::is_same_v<T, cuda::Half>) {
#pragma unroll
    for (const float x : result.x) found |= !(fabsf(x) < cuda::kInfinity);
  }
  return found;
}

}  // namespace fastattn::recurrence
