// Moving data between the caller's tensors and the fp32 tiles that vector kernels work on.
#pragma once

#include <fastattn/core.h>

#include <cstdint>
#include <limits>
#include <memory>

#include "core/views.h"
#include "cpu/vector.h"

namespace fastattn::cpu {

// The functions here take fp16, bf16 and fp32. load() also takes e4m3, and uint8: see from_uint8.
using Matrix = StridedMatrix;

inline Matrix transposed(const Matrix& matrix) { return matrix.transposed(); }

// Zeroed memory for a tile of up to the given size, with rows aligned to cache lines.
class TileBuffer {
 public:
  TileBuffer(int rows, int columns);

  [[nodiscard]] Tile tile(int rows, int columns) const { return {data_, rows, columns, stride_}; }

 private:
  int64_t stride_;
  std::unique_ptr<float[]> storage_;
  float* data_;
};

inline float* row_of(const Tile& tile, int row) { return tile.data + row * tile.stride; }
inline Tile rows_of(const Tile& tile, int first, int count) {
  return {row_of(tile, first), count, tile.columns, tile.stride};
}

inline Matrix as_matrix(const Tile& tile) {
  return {tile.data, FASTATTN_DTYPE_FLOAT32, 0, tile.stride, 1};
}

// A tile as the left factor of a product.
inline Scalars as_is(const Tile& tile) { return {tile.data, tile.stride, 1}; }
inline Scalars transposed(const Tile& tile) { return {tile.data, 1, tile.stride}; }

// The tile's size says how much of the matrix is read or written.
void load(const Tile& destination, const Matrix& source);
void store(const Matrix& destination, const Tile& source);
void fill(const Matrix& destination, int rows, int columns, float value);

// Sets the padding too.
void fill(const Tile& tile, float value);
// Zeroes the destination's padding, so that stale values cannot slow the arithmetic on it.
void transpose(const Tile& destination, const Tile& source);
// Element by element.
void multiply(const Tile& tile, const Tile& factors);
void multiply(const Tile& tile, float factor);

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// A zeroed fp32 tile that owns its memory.
struct Scratch {
  Scratch(int rows, int columns) : buffer(rows, columns), tile(buffer.tile(rows, columns)) {}
  // A copy of a vector, as one row.
  Scratch(const StridedMatrix& vector, int count) : Scratch(1, count) {
    load(tile, vector.transposed());
  }

  [[nodiscard]] float* operator[](int row) const { return row_of(tile, row); }
  [[nodiscard]] Tile row(int index) const { return rows_of(tile, index, 1); }

  TileBuffer buffer;
  Tile tile;
};

}  // namespace fastattn::cpu
