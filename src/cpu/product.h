// Matrix products of any size, floating type and strides, with fp32 sums.
//
// An element's terms are summed in an order that depends only on the depth, so results do not
// depend on the threads or the strides.
#pragma once

#include <cstdint>

#include "cpu/tile.h"

namespace fastattn::cpu {

// c = scale a b, where a is [rows, depth] and b is [depth, columns]. c is overwritten, with zeros
// if the depth is 0, and shares no element with a or b.
struct MatrixProduct {
  Matrix c, a, b;
  int rows, columns, depth;
  float scale;
  bool accumulate = false;  // c = scale (c + a b) instead
};

// One thread's tiles, which compute a product one block of c at a time.
class BlockProduct {
 public:
  static constexpr int kRows = 192, kColumns = 128;

  // Blocks are independent, so those of many products can be the tasks of one parallel loop.
  static int64_t count_blocks(const MatrixProduct& product);
  void compute(const MatrixProduct& product, int64_t block);

  // The steps of compute(), for a block of up to kRows x kColumns that sums several products.
  void begin(int rows, int columns);
  void add(const Matrix& a, const Matrix& b, int depth);
  void finish(const Matrix& c, float scale);

 private:
  static constexpr int kDepth = 128;

  Scalars load_left(const Matrix& a, int depth);
  Tile load_right(const Matrix& b, int depth);

  const VectorKernels& kernels_ = vector_kernels();
  // A stride that is a power of two would crowd a tile's rows into few cache sets.
  TileBuffer sums_buffer_{kRows, kColumns + kLanes}, left_{kRows, kDepth + kLanes};
  TileBuffer right_{kDepth, kColumns + kLanes};
  TileBuffer turned_{kDepth, kRows + kLanes};  // the transpose of a block of a, b or c
  static_assert(kColumns <= kDepth && kDepth <= kRows, "turned_ must hold each of them");
  Tile sums_{};
};

// One whole product.
void compute_product(const MatrixProduct& product, int threads);

}  // namespace fastattn::cpu
