#include "cpu/product.h"

#include <algorithm>

#include "core/portable.h"
#include "cpu/parallel.h"

namespace fastattn::cpu {
namespace {

// Only adjacent elements convert a vector at a time, so such a matrix moves as its transpose.
bool is_column_major(const Matrix& matrix) {
  return matrix.row_stride == 1 && matrix.column_stride != 1;
}

}  // namespace

int64_t BlockProduct::count_blocks(const MatrixProduct& product) {
  return ceil_div<int64_t>(product.rows, kRows) * ceil_div<int64_t>(product.columns, kColumns);
}

void BlockProduct::compute(const MatrixProduct& product, int64_t block) {
  const auto across = ceil_div<int64_t>(product.columns, kColumns);
  const auto row = static_cast<int>(block / across * kRows);
  const auto column = static_cast<int>(block % across * kColumns);
  begin(std::min(kRows, product.rows - row), std::min(kColumns, product.columns - column));
  if (product.accumulate) load(sums_, product.c.from(row, column));
  add(product.a.from(row, 0), product.b.from(0, column), product.depth);
  finish(product.c.from(row, column), product.scale);
}

void BlockProduct::begin(int rows, int columns) {
  sums_ = sums_buffer_.tile(rows, columns);
  fill(sums_, 0);
}

void BlockProduct::add(const Matrix& a, const Matrix& b, int depth) {
  for (int64_t first = 0; first < depth; first += kDepth) {
    const auto count = static_cast<int>(std::min<int64_t>(kDepth, depth - first));
    // The right factor goes first: it is done with turned_ when it returns, and the left is not.
    const Tile right = load_right(b.from(first, 0), count);
    kernels_.add_product(sums_, load_left(a.from(0, first), count), right);
  }
}

void BlockProduct::finish(const Matrix& c, float scale) {
  if (scale != 1) multiply(sums_, scale);
  if (is_column_major(c)) {
    const Tile turned = turned_.tile(sums_.columns, sums_.rows);
    transpose(turned, sums_);
    store(transposed(c), turned);
  } else {
    store(c, sums_);
  }
}

Scalars BlockProduct::load_left(const Matrix& a, int depth) {
  if (is_column_major(a)) {
    const Tile turned = turned_.tile(depth, sums_.rows);
    load(turned, transposed(a));
    return transposed(turned);
  }
  const Tile left = left_.tile(sums_.rows, depth);
  load(left, a);
  return as_is(left);
}

Tile BlockProduct::load_right(const Matrix& b, int depth) {
  const Tile right = right_.tile(depth, sums_.columns);
  if (is_column_major(b)) {
    const Tile turned = turned_.tile(sums_.columns, depth);
    load(turned, transposed(b));
    transpose(right, turned);
  } else {
    load(right, b);
  }
  return right;
}

void compute_product(const MatrixProduct& product, int threads) {
  parallel_for(
      threads, BlockProduct::count_blocks(product), [] { return BlockProduct(); },
      [&](BlockProduct& tiles, int64_t block) { tiles.compute(product, block); });
}

}  // namespace fastattn::cpu
