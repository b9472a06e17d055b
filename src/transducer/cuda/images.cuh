// Addresses in the fused loss's buffers.
#pragma once

#include "cuda/ptx/tile.cuh"
#include "transducer/cuda/chunk.h"

namespace fastattn::transducer {

using cuda::Sum;

template <class T>
using Image = cuda::Tile<T, kImageSide, kImageSide>;

// Both places stay within a run of 8 columns.
template <class T>
__device__ __forceinline__ T* tiled_place(const Buffer& buffer, uint32_t row, uint32_t column) {
  const int64_t image = int64_t{row / kImageSide} * buffer.slabs() + column / kImageSide;
  return static_cast<T*>(buffer.data) + image * kImageSide * kImageSide +
         Image<uint16_t>::offset(row % kImageSide, column % kImageSide) / 2;
}
template <class T>
__device__ __forceinline__ T* plain_place(const Buffer& buffer, int row, int column) {
  return static_cast<T*>(buffer.data) + int64_t{row} * buffer.pitch + column;
}
template <class T>
__device__ __forceinline__ T* place_in(const Buffer& buffer, int row, int column) {
  return buffer.tiled ? tiled_place<T>(buffer, row, column) : plain_place<T>(buffer, row, column);
}

// A tiled weight's rows are permuted so that a thread's columns of a product are runs of 8, which
// it can store as they are. Value c of thread `quad` of a row's four is this column:
__device__ constexpr int own_column(int quad, int c) { return c / 8 * 32 + 8 * quad + c % 8; }
// And it is this element of the fragment, in the thread's first or second row.
__device__ constexpr int element_of(int half, int c) { return c / 2 * 4 + 2 * half + c % 2; }
// The row of the weight that a tiled copy has here.
__device__ constexpr int unpermuted(int row) {
  return own_column(row / 2 % 4, row / 8 * 2 + row % 2);
}

// The images that one operand of a tile's product takes: a few side by side at each step of the
// sum. Past the matrix's edge the last one repeats, and its results are not used.
template <class T>
struct ImageStream {
  const Image<T>* first;
  int across, along, last;

  [[nodiscard]] __device__ __forceinline__ const Image<T>* image(int index, int step) const {
    return first + (min(index, last) * across + step * along);
  }
};

// The count of images along the axis that is not summed over.
template <Sum kSum>
__device__ __forceinline__ int outer_images(const Buffer& buffer) {
  return (kSum == Sum::kAlongRows ? buffer.rows : buffer.pitch) / kImageSide;
}

template <class T, Sum kSum>
__device__ __forceinline__ ImageStream<T> stream_of(const Buffer& buffer, int outer, int step) {
  const int across = kSum == Sum::kAlongRows ? buffer.slabs() : 1,
            along = kSum == Sum::kAlongRows ? 1 : buffer.slabs();
  return {static_cast<const Image<T>*>(buffer.data) + (outer * across + step * along), across,
          along, outer_images<kSum>(buffer) - 1 - outer};
}

}  // namespace fastattn::transducer
