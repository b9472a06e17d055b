// How persistent blocks share a product of two tiled buffers, whose size only the device knows.
#pragma once

#include <algorithm>

#include "cuda/runtime/launch.cuh"
#include "transducer/cuda/images.cuh"

namespace fastattn::transducer {

// left . right, in images.
struct ProductShape {
  Buffer left, right;
  int rows, columns, steps;
  int slices = 1;  // of the steps, each summed apart; at most one for each
};

template <class T>
struct TileWork {
  int row, column;  // in tiles, of the kernel's width
  int slice, steps;
  ImageStream<T> left, right;
};

// The operands of one step of a tile's product.
template <class T, int kWidth>
struct Stage {
  Image<T> left[kTileRows / kImageSide], right[kWidth / kImageSide];

  template <Sum kSum>
  [[nodiscard]] __device__ __forceinline__ const auto& whole_right() const {
    constexpr bool kAlong = kSum == Sum::kAlongRows;
    using Whole = cuda::Tile<T, kAlong ? kWidth : kImageSide, kAlong ? kImageSide : kWidth>;
    return *reinterpret_cast<const Whole*>(right);
  }
};

// An item is a tile, or with Epilogue::kTakesRows a whole row of them, which are then its parts.
template <class T, class Epilogue, int kWidth>
class Schedule {
 public:
  __device__ __forceinline__ explicit Schedule(const TiledChunk& chunk)
      : shape_(Epilogue::shape(chunk, cuda::uniform(chunk.rows.used()))),
        rows_(ceil_div(shape_.rows, kTileRows / kImageSide)),
        columns_(ceil_div(shape_.columns, kWidth / kImageSide)) {}

  [[nodiscard]] __device__ __forceinline__ int items() const {
    return Epilogue::kTakesRows ? rows_ : rows_ * columns_ * shape_.slices;
  }
  [[nodiscard]] __device__ __forceinline__ int parts() const {
    return Epilogue::kTakesRows ? columns_ : 1;
  }
  // Whether the product has any of the kTileColumns columns from this multiple of them on.
  [[nodiscard]] __device__ __forceinline__ bool has_columns(int tile) const {
    return tile * (kTileColumns / kImageSide) < shape_.columns;
  }

  [[nodiscard]] __device__ __forceinline__ TileWork<T> work(int item, int part) const {
    int row = item, column = part, slice = 0;
    if constexpr (!Epilogue::kTakesRows) {
      // The shorter axis is the faster, so that the longer operand leaves memory only once.
      const int tile = item % (rows_ * columns_), shorter = min(rows_, columns_);
      slice = item / (rows_ * columns_);
      row = rows_ < columns_ ? tile % shorter : tile / shorter;
      column = rows_ < columns_ ? tile / shorter : tile % shorter;
    }
    const int first = shape_.steps * slice / shape_.slices,
              end = shape_.steps * (slice + 1) / shape_.slices;
    return {row,
            column,
            slice,
            end - first,
            stream_of<T, Epilogue::kSum>(shape_.left, row * (kTileRows / kImageSide), first),
            stream_of<T, Epilogue::kSum>(shape_.right, column * (kWidth / kImageSide), first)};
  }

 private:
  ProductShape shape_;
  int rows_, columns_;
};

}  // namespace fastattn::transducer
