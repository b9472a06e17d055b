// Tiles of 16-bit values in shared memory, and moving them to and from global memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/ptx/fragment.cuh"
#include "cuda/ptx/shared_memory.cuh"

namespace fastattn::cuda {

// Stored as slabs of up to 64 columns. Within a slab each row's 16-byte chunks are permuted by the
// row, which avoids bank conflicts. With full slabs this is TMA's and wgmma's 128-byte swizzle.
template <class T, int kRowCount, int kColumnCount>
struct alignas(1024) Tile {
  static_assert(sizeof(T) == 2);
  using Element = T;
  static constexpr int kRows = kRowCount, kColumns = kColumnCount;
  static constexpr int kSlabColumns = kColumns < 64 ? kColumns : 64;
  static constexpr int kRowBytes = kSlabColumns * 2, kSlabBytes = kRows * kRowBytes;
  uint16_t elements[kRows * kColumns];

  // The byte offset of a position in the first slab.
  static __device__ __forceinline__ uint32_t offset(uint32_t row, uint32_t column) {
    const uint32_t plain = row * kRowBytes + column * 2;
    return plain ^ (plain >> 3 & (kRowBytes - 16));
  }

  // The address of `inner`, an offset(), moved by whole blocks. `row` is a multiple of 16 (of 8
  // with full slabs), and `column` shares no bit with inner's column. With constant arguments
  // this folds into the instruction.
  [[nodiscard]] __device__ __forceinline__ uint32_t address(uint32_t row, uint32_t column,
                                                            uint32_t inner = 0) const {
    return shared_address(elements) + column / kSlabColumns * kSlabBytes + row * kRowBytes +
           (inner ^ column % kSlabColumns * 2);
  }

  [[nodiscard]] __device__ __forceinline__ auto& slab(int index) const {
    return reinterpret_cast<const Tile<T, kRows, kSlabColumns>*>(elements)[index];
  }
};

// Which axis of a tile a product sums over: along its rows (K in Q.Kt) or down them (V in P.V).
enum class Sum : uint8_t { kAlongRows, kDownRows };

// A matrix of 16-bit values in global memory, with rows aligned to 16 bytes. Only `rows` rows and
// `columns` columns (a multiple of 8) exist; `rows` may be negative.
template <class T>
struct GlobalTile {
  T* data;
  int64_t stride;
  int rows, columns;

  [[nodiscard]] __device__ __forceinline__ GlobalTile from(int row, int column) const {
    return {data + row * stride + column, stride, rows - row, columns - column};
  }
  [[nodiscard]] __device__ __forceinline__ GlobalTile with_columns(int count) const {
    return {data, stride, rows, count};
  }
};

template <class Shared, class T>
concept TileOf = std::is_same_v<typename Shared::Element, std::remove_const_t<T>>;

// The block calls copy(destination, source, exists) for each 16 bytes of a tile.
template <int kThreads, class T, TileOf<T> Shared, class Copy>
__device__ __forceinline__ void for_each_piece(Shared& tile, const GlobalTile<T>& source,
                                               const Copy& copy) {
  constexpr int kRowsPerPass = kThreads / 8 < Shared::kRows ? kThreads / 8 : Shared::kRows;
  constexpr int kColumnsPerPass = kThreads / kRowsPerPass * 8;
  static_assert(Shared::kSlabColumns == 64 && Shared::kColumns % kColumnsPerPass == 0);
  const int thread = static_cast<int>(threadIdx.x);
  const int row = thread / 8 % kRowsPerPass;
  const int slab = thread / 8 / kRowsPerPass * 64, column = slab + thread % 8 * 8;
  const uint32_t destination = tile.address(0, slab, Shared::offset(row, column % 64));
  const T* from = source.data + row * source.stride + column;
#pragma unroll
  for (int r = 0; r < Shared::kRows; r += kRowsPerPass, from += kRowsPerPass * source.stride) {
#pragma unroll
    for (int c = 0; c < Shared::kColumns; c += kColumnsPerPass) {
      copy(destination + r * Shared::kRowBytes + c / 64 * Shared::kSlabBytes, from + c,
           r < source.rows - row && c < source.columns - column);
    }
  }
}

// The block starts to copy a tile, with zeros for what does not exist.
template <int kThreads, class T, TileOf<T> Shared>
__device__ __forceinline__ void load_tile_async(Shared& tile, const GlobalTile<T>& source) {
  for_each_piece<kThreads>(tile, source, [](uint32_t to, const T* from, bool exists) {
    copy_async<16>(to, from, exists);
  });
}

// As load_tile_async(), but the 16 rows from each `offset` are the source's from start(offset).
template <int kThreads, class T, TileOf<T> Shared, class Start>
__device__ __forceinline__ void gather_tile_async(Shared& tile, const GlobalTile<T>& source,
                                                  const Start& start) {
  constexpr int kRowsPerPass = kThreads / 8 < Shared::kRows ? kThreads / 8 : Shared::kRows;
  constexpr int kColumnsPerPass = kThreads / kRowsPerPass * 8;
  const int thread = static_cast<int>(threadIdx.x), row = thread / 8 % kRowsPerPass;
  const int slab = thread / 8 / kRowsPerPass * 64, column = slab + thread % 8 * 8;
  const uint32_t destination = tile.address(0, slab, Shared::offset(row, column % 64));
  int from[Shared::kRows / kRowsPerPass];
#pragma unroll
  for (int r = 0; r < Shared::kRows; r += kRowsPerPass)
    from[r / kRowsPerPass] = start(r + row / 16 * 16) + row % 16;
#pragma unroll
  for (int r = 0; r < Shared::kRows; r += kRowsPerPass) {
    const GlobalTile<T> own = source.from(from[r / kRowsPerPass], column);
#pragma unroll
    for (int c = 0; c < Shared::kColumns; c += kColumnsPerPass) {
      copy_async<16>(destination + r * Shared::kRowBytes + c / 64 * Shared::kSlabBytes,
                     own.data + c, own.rows > 0 && c < own.columns);
    }
  }
}

// A warp writes its 16 rows at (row, column) of a tile.
template <class T, int kColumns, TileOf<T> Shared>
__device__ __forceinline__ void store_fragment(Shared& tile, int row, int column,
                                               const PackedFragment<T, kColumns>& values) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const uint32_t inner = Shared::offset(lane_index() % 16, lane_index() / 16 * 8);
#pragma unroll
  for (int c = 0; c < kColumns; c += 16) {
    const uint32_t address = tile.address(row, column + c, inner);
    const auto& x = values.block[c / 16].x;
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3])
                 : "memory");
  }
#else
#pragma unroll
  for (int i = 0; i < kColumns / 4; ++i) {
    const uint32_t inner = Shared::offset(lane_row() + i % 2 * 8, lane_column());
    store_shared(tile.address(row, column + i / 2 * 8, inner), values.block[i / 4].x[i % 4]);
  }
#endif
}

// A warp writes its 16 rows to global memory, 16 bytes a lane, by way of its own part of a tile.
template <class T, int kColumns, TileOf<T> Shared>
__device__ __forceinline__ void store_rows(const GlobalTile<T>& destination,
                                           const Fragment<kColumns>& values, Shared& staging,
                                           int row, int column = 0) {
  store_fragment(staging, row, column, pack<T>(values));
  __syncwarp();
  constexpr int kLanesPerRow = Shared::kSlabColumns / 8, kRowsPerPass = 32 / kLanesPerRow;
  const int own_row = lane_index() / kLanesPerRow, own_column = lane_index() % kLanesPerRow * 8;
  T* to = destination.data + own_row * destination.stride + own_column;
#pragma unroll
  for (int r = 0; r < 16; r += kRowsPerPass, to += kRowsPerPass * destination.stride) {
#pragma unroll
    for (int c = 0; c < kColumns; c += Shared::kSlabColumns) {
      const uint4 chunk =
          load_shared_16(staging.address(row, column + c, Shared::offset(r + own_row, own_column)));
      if (r < destination.rows - own_row && c < min(destination.columns, kColumns) - own_column) {
        store_global(reinterpret_cast<uint4*>(to + c), chunk);
      }
    }
  }
  __syncwarp();
}

}  // namespace fastattn::cuda
