// A warp's 16 rows of a matrix of 16-bit scores, whose rows start at any address, as ragged ones
// do.
//
// A row's skew is its offset within 16 bytes, and rows 8 apart share it. So a warp takes every
// eighth row of its block's, and starts that many keys before the first. Then all of its accesses
// are aligned, and only the rows' two ends need care. A strip's position is its first key plus the
// skew.
#pragma once

#include <cstdint>

#include "shared/scores_product.cuh"

namespace fastattn::staged {

template <class T>
class SkewedRows {
 public:
  // This lane's upper or lower row, counted from the warp's first.
  static __device__ __forceinline__ int row(int half) { return 8 * cuda::lane_row() + 64 * half; }

  [[nodiscard]] __device__ __forceinline__ int skew() const { return skew_; }
  // The positions that the whole block needs.
  [[nodiscard]] __device__ __forceinline__ int span() const {
    return matrix_.columns == 0 ? 0 : end_ + (matrix_.stride % 8 == 0 ? 0 : 7 - skew_);
  }
  [[nodiscard]] __device__ __forceinline__ bool has(int position) const {
    return matrix_.rows > 0 && position < end_;
  }

 protected:
  // `matrix` starts at the block's first row, and has any stride, alignment and column count. So
  // many `lanes` share a row, with 8 keys each.
  __device__ __forceinline__ explicit SkewedRows(const cuda::GlobalTile<T>& matrix, int lanes)
      : matrix_(matrix.from(cuda::warp_index(), 0)),
        skew_(static_cast<int>(reinterpret_cast<uintptr_t>(matrix_.data) / 2 % 8)),
        end_(matrix.columns + skew_),
        first_key_(cuda::lane_index() % lanes * 8 - skew_),
        own_(matrix_.data + cuda::lane_index() / lanes * 8 * matrix.stride + first_key_) {}

  // The first of this lane's 8.
  [[nodiscard]] __device__ __forceinline__ int key(int position) const {
    return position + first_key_;
  }
  [[nodiscard]] __device__ __forceinline__ bool exists(int position) const {
    return static_cast<uint32_t>(key(position)) < static_cast<uint32_t>(matrix_.columns);
  }
  [[nodiscard]] __device__ __forceinline__ T* address(int position, int half) const {
    return own_ + 64 * half * matrix_.stride + position;
  }

  cuda::GlobalTile<T> matrix_;
  int skew_, end_, first_key_;
  T* own_;
};

// L2 is slow to take part of a 32-byte sector. So where a row's strips end in the middle of one,
// the last lane is late: it keeps its scores back, and stores them with the next strip.
template <class T>
class RowWriter : public SkewedRows<T> {
 public:
  __device__ __forceinline__ explicit RowWriter(const cuda::GlobalTile<T>& matrix)
      : SkewedRows<T>(matrix, 4),
        late_(cuda::lane_index() % 4 == 3 && reinterpret_cast<uintptr_t>(this->own_) % 32 == 0) {
    if (late_) this->first_key_ -= kStripKeys, this->own_ -= kStripKeys;
    if (matrix.stride % 16 != 0 || (reinterpret_cast<uintptr_t>(matrix.data) & 16) != 0)
      this->end_ += 8;
    cuda::pin_address(this->own_);
  }

  // Takes the strips in order.
  __device__ __forceinline__ void store(int position, const Strip& scores) {
    const int key = this->key(position), columns = this->matrix_.columns;
    const bool whole = key >= 0 && key + 8 <= columns;
    uint4 chunks[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 packed = pack_strip<T>(scores, half);
      chunks[half] = late_ ? kept_[half] : packed;
      kept_[half] = packed;
      if (whole && this->row(half) < this->matrix_.rows)
        cuda::store_global(reinterpret_cast<uint4*>(this->address(position, half)), chunks[half]);
    }
    if (whole || key <= -8 || key >= columns) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (this->row(half) < this->matrix_.rows) store_end(position, half, chunks[half]);
    }
  }

 private:
  __device__ __forceinline__ void store_end(int position, int half, uint4 chunk) const {
    const uint32_t pairs[] = {chunk.x, chunk.y, chunk.z, chunk.w};
    T* const to = this->address(position, half);
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
      const auto pair = *reinterpret_cast<const cuda::Pair<T>*>(&pairs[i / 2]);
      const bool low = this->exists(position + i), high = this->exists(position + i + 1);
      if (low && high) __stwb(reinterpret_cast<cuda::Pair<T>*>(to + i), pair);
      if (low && !high) __stwb(to + i, pair.x);
      if (!low && high) __stwb(to + i + 1, pair.y);
    }
  }

  bool late_;
  uint4 kept_[2] = {};
};

template <class T>
class RowReader : public SkewedRows<T> {
 public:
  __device__ __forceinline__ explicit RowReader(const cuda::GlobalTile<T>& matrix)
      : SkewedRows<T>(matrix, 8) {
    cuda::pin_address(this->own_);
  }

  // Starts to copy the scores from `position` to a tile's rows from `first`, with zeros after a
  // row's end. Before its start comes whatever lies within the same 16 bytes. `is_last` says
  // whether the tensor may end within 16 bytes of the matrix.
  template <class Shared>
  __device__ __forceinline__ void load_async(Shared& tile, int first, int position,
                                             bool is_last) const {
    const cuda::GlobalTile<T>& matrix = this->matrix_;
    const int own_row = cuda::lane_index() / 8, own_column = cuda::lane_index() % 8 * 8;
#pragma unroll
    for (int column = 0; column < Shared::kColumns; column += 64) {
      const int at = position + column, left = matrix.columns - this->key(at);
      const auto to = [&](int r) {
        return tile.address(first + r / 8 * 8, column, Shared::offset(own_row + r % 8, own_column));
      };
      const T* from = this->own_ + at;
      if (at + 64 <= this->end_) {
#pragma unroll
        for (int r = 0; r < 16; r += 4, from += 32 * matrix.stride)
          cuda::copy_prefix_async(to(r), from, 8 * (own_row + r) < matrix.rows ? 16 : 0);
      } else if (this->has(at)) {
#pragma unroll 1
        for (int r = 0; r < 16; r += 4, from += 32 * matrix.stride) {
          const int below = matrix.rows - 1 - 8 * (own_row + r);
          cuda::copy_elements_async(to(r), from, below >= 0 ? min(max(left, 0), 8) : 0,
                                    [&] { return is_last && below * matrix.stride + left < 8; });
        }
      }
    }
  }

  // Clears what precedes the rows in the block at position 0.
  __device__ __forceinline__ void trim(cuda::Block& block) const {
    const uint32_t mask = __funnelshift_lc(0, ~0U, 16 * max(this->skew_ - cuda::lane_column(), 0));
    block.x[0] &= mask, block.x[1] &= mask;
  }
};

}  // namespace fastattn::staged
