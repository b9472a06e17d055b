// A tile of 16-bit scores whose rows start at any address, as ragged ones do.
//
// Each row keeps its offset within 16 bytes, its skew, in shared memory too. So global memory is
// accessed in aligned chunks, and only shared memory element by element. Rows 8 apart share a skew.
#pragma once

#include <cstdint>

#include "cuda/ptx/shared_memory.cuh"
#include "cuda/ptx/tile.cuh"

namespace fastattn {

template <class T>
class SkewedTile {
 public:
  static constexpr int kRows = 64, kColumns = 128;
  using Global = cuda::GlobalTile<T>;  // here with any stride, alignment and column count

  // A block of 128 threads starts to copy the tile, with zeros for what does not exist.
  __device__ __forceinline__ void load_async(const Global& source) {
    const int thread = static_cast<int>(threadIdx.x);
#pragma unroll
    for (int row = 0; row < kRows; row += 8) load_chunk(source, thread / 16, row, thread % 16);
    if (thread < kRows) load_chunk(source, thread, 0, kColumns / 8);
  }

  // The left operand for 16 rows from `row`, summed over 16 columns from `column`.
  [[nodiscard]] __device__ __forceinline__ cuda::Block rows_block(const Global& source, int row,
                                                                  int column) const {
    const uint16_t* own = &elements_[row + cuda::lane_row()]
                                    [skew(source, cuda::lane_row()) + column + cuda::lane_column()];
    cuda::Block block;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint16_t* pair = own + i % 2 * 8 * kPitch + i / 2 * 8;
      block.x[i] = __byte_perm(pair[0], pair[1], 0x5410);
    }
    return block;
  }

  // The left operand for 16 columns from `column`, summed over 16 rows from `row`.
  [[nodiscard]] __device__ __forceinline__ cuda::Block columns_block(const Global& source,
                                                                     int column, int row) const {
    const auto own = [&](int inner) {
      return &elements_[row + inner][skew(source, inner) + column + cuda::lane_row()];
    };
    const uint16_t *even = own(cuda::lane_column()), *odd = own(cuda::lane_column() + 1);
    cuda::Block block;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int offset = i % 2 * 8 + i / 2 * 8 * kPitch;
      block.x[i] = __byte_perm(even[offset], odd[offset], 0x5410);
    }
    return block;
  }

  // A warp puts 64 columns of its 16 rows from `row`.
  __device__ __forceinline__ void put(const Global& destination, int row, int column,
                                      const cuda::Fragment<64>& values) {
    uint16_t* own = &elements_[row + cuda::lane_row()]
                              [skew(destination, cuda::lane_row()) + column + cuda::lane_column()];
#pragma unroll
    for (int i = 0; i < 32; i += 2) {
      const uint32_t pair = cuda::pack_pair<T>(values.x[i], values.x[i + 1]);
      uint16_t* slot = own + 8 * cuda::half_of(i) * kPitch + cuda::column_of(i);
      slot[0] = static_cast<uint16_t>(pair);
      slot[1] = static_cast<uint16_t>(pair >> 16);
    }
  }

  // A warp writes out the 16 rows that it has put. Half a warp takes a row: a lane stores one
  // whole chunk, and one of the elements before the first or after the last.
  __device__ __forceinline__ void store(const Global& destination, int first_row) const {
    __syncwarp();
    const int lane = cuda::lane_index() % 16, columns = min(destination.columns, kColumns);
#pragma unroll
    for (int pass = 0; pass < 8; pass += 2) {
      const int inner = pass + cuda::lane_index() / 16, shift = skew(destination, inner);
      const int lead = min(-shift & 7, columns), chunks_end = lead + (columns - lead) / 8 * 8;
      const int chunk = lead + 8 * lane, single = lane < 8 ? lane : chunks_end + lane - 8;
#pragma unroll
      for (int row = first_row + inner; row < first_row + inner + 16; row += 8) {
        if (row >= destination.rows) continue;
        auto* to = reinterpret_cast<uint16_t*>(destination.data + row * destination.stride);
        const uint16_t* from = &elements_[row][shift];
        if (chunk < chunks_end)
          cuda::store_global(reinterpret_cast<uint4*>(to + chunk),
                             *reinterpret_cast<const uint4*>(from + chunk));
        if (single < (lane < 8 ? lead : columns)) to[single] = from[single];
      }
    }
    __syncwarp();
  }

 private:
  static constexpr int kPitch = kColumns + 8;

  static __device__ __forceinline__ int skew(const Global& matrix, int row) {
    const auto first = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(matrix.data)) / 2;
    return static_cast<int>((first + row * static_cast<uint32_t>(matrix.stride)) % 8);
  }

  // Of row `inner + outer`, where `outer` is a multiple of 8. A row's first chunk also brings what
  // precedes it within the same 16 bytes, which nothing reads.
  __device__ __forceinline__ void load_chunk(const Global& source, int inner, int outer,
                                             int chunk) {
    const int column = 8 * chunk - skew(source, inner), columns = min(source.columns, kColumns);
    const bool exists = inner + outer < source.rows && columns > 0;
    cuda::copy_elements_async(
        cuda::shared_address(&elements_[inner + outer][8 * chunk]),
        source.data + inner * source.stride + column + outer * source.stride,
        exists ? min(max(columns - column, 0), 8) : 0, [&] {
          return (source.rows - 1 - inner - outer) * source.stride + source.columns - column < 8;
        });
  }

  alignas(16) uint16_t elements_[kRows][kPitch];
};

}  // namespace fastattn
