#include "cpu/thin_product.h"

#include <algorithm>

#include "core/portable.h"
#include "cpu/parallel.h"
#include "cpu/product.h"

namespace fastattn::cpu {
namespace {

void stream_columns(const Tile& c, const Tile& a, const Matrix& b, int threads) {
  constexpr int kColumns = 32;
  parallel_for(threads, ceil_div(c.columns, kColumns), [&](int64_t task) {
    const auto first = static_cast<int>(task * kColumns);
    const Lines lines{b.data,
                      b.dtype,
                      b.from(0, first).offset,
                      b.column_stride,
                      std::min(kColumns, c.columns - first),
                      a.columns};
    for (int i = 0; i < c.rows; ++i) {
      vector_kernels().dot_lines(lines, row_of(a, i), row_of(c, i) + first);
    }
  });
}

// Narrow strips of b would defeat prefetching, so tasks split the depth too, into bands whose
// sums are then added in order.
void stream_rows(const Tile& c, const Tile& a, const Matrix& b, int threads) {
  constexpr int kDepth = 128, kColumns = 2048;
  const int bands = ceil_div(a.columns, kDepth), strips = ceil_div(c.columns, kColumns);
  const TileBuffer buffer(bands * c.rows, c.columns);
  const Tile sums = buffer.tile(bands * c.rows, c.columns);
  parallel_for(threads, int64_t{bands} * strips, [&](int64_t task) {
    const auto band = static_cast<int>(task / strips);
    const int row = band * kDepth, column = static_cast<int>(task % strips) * kColumns;
    const Lines lines{b.data,
                      b.dtype,
                      b.from(row, column).offset,
                      b.row_stride,
                      std::min(kDepth, a.columns - row),
                      std::min(kColumns, c.columns - column)};
    for (int i = 0; i < c.rows; ++i) {
      vector_kernels().add_lines(lines, row_of(a, i) + row,
                                 row_of(sums, band * c.rows + i) + column);
    }
  });
  fill(c, 0);
  for (int i = 0; i < sums.rows; ++i) {
    vector_kernels().scale_and_add(row_of(c, i % c.rows), c.columns, 1, row_of(sums, i));
  }
}

}  // namespace

void compute_thin_product(const Tile& c, const Tile& a, const Matrix& b, int threads) {
  if (c.rows <= kThinRows && a.columns > 0) {
    if (b.row_stride == 1) return stream_columns(c, a, b, threads);
    if (b.column_stride == 1) return stream_rows(c, a, b, threads);
  }
  compute_product({as_matrix(c), as_matrix(a), b, c.rows, c.columns, a.columns, 1}, threads);
}

}  // namespace fastattn::cpu
