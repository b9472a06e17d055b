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
