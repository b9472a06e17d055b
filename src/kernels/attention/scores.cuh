// What happens to a warp's fragment of scores between the product and the exponential: masks, the
// cap, the bias, and dropout's decisions. Forward's rows are queries; backward's are keys, which
// is called transposed.
#pragma once

#include <cstdint>

#include "cuda/fragment.cuh"
#include "cuda/tile.cuh"
#include "kernels/attention/problem.h"
#include "kernels/attention/variant.h"

namespace fastattn::attention {

using cuda::column_of;
using cuda::Fragment;
using cuda::half_of;
using cuda::lane_column;
using cuda::lane_index;
using cuda::lane_row;

// Turns a masked score into a base-2 exponent. The full variant has applied it already.
template <Variant kVariant>
__device__ __forceinline__ float exponent_scale(const ForwardProblem& p) {
  return kVariant == Variant::kFull ? 1.0F : p.scale * cuda::kLog2E;
}

// A sequence's rows from `row` on, for one head, from feature `column` on.
template <class T>
__device__ __forceinline__ cuda::GlobalTile<T> query_rows(const ForwardProblem& p, const Rows& rows,
                                                          const Sequence& sequence, int head,
                                                          int row, int column = 0) {
  return {rows.row<T>(sequence.batch, sequence.q_start + row, head) + column, rows.token_stride,
          sequence.q_length - row, p.head_dim - column};
}

template <class T>
__device__ __forceinline__ cuda::GlobalTile<T> key_rows(const ForwardProblem& p, const Rows& rows,
                                                        const Sequence& sequence, int head, int row,
                                                        int column = 0) {
  return {rows.row<T>(sequence.batch, sequence.k_start + row, head) + column, rows.token_stride,
          sequence.k_length - row, p.head_dim - column};
}

// Where a fragment lies. `head` is the query's; row and column are multiples of 16.
struct Site {
  Sequence sequence;
  int head, row, column;

  // Of the 16 columns from `offset`.
  [[nodiscard]] __device__ __forceinline__ int column_at(int offset) const {
    return column + offset;
  }
};

// The columns that all 16 rows from `row` see, as far as lengths and the band go. Forward's rows
// past the length are never stored, so they need no mask.
template <bool kTransposed>
__device__ __forceinline__ Range clear_columns(const Band& band, const Sequence& sequence,
                                               int row) {
  if (!kTransposed) return band.keys(sequence, row + 15, row);
  return row + 16 <= sequence.k_length ? band.queries(sequence, row + 15, row) : Range{0, 0};
}

// One bit for each of a thread's elements, a word for each of its two rows.
struct Visibility {
  uint32_t rows[2];

  [[nodiscard]] __device__ __forceinline__ bool at(int i) const {
    return (rows[half_of(i)] >> (i / 4 * 2 + i % 2) & 1) != 0;
  }
  template <int kColumns>
  __device__ __forceinline__ void hide(Fragment<kColumns>& scores) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int bit = 0; bit < kColumns / 4; ++bit) {
        const int i = bit / 2 * 4 + half * 2 + bit % 2;
        if (!at(i)) scores.x[i] = -cuda::kInfinity;
      }
    }
  }
};

// The bits of this thread's columns that lie before `column`.
__device__ __forceinline__ uint32_t bits_before(int column) {
  const int clamped = min(max(column, 0), 128);
  const int count = clamped / 8 * 2 + min(max(clamped % 8 - lane_column(), 0), 2);
  return __funnelshift_lc(0xFFFFFFFF, 0, count);
}

template <bool kTransposed, int kColumns>
__device__ __forceinline__ Visibility band_visibility(const Band& band, const Site& site) {
  static_assert(kColumns <= 128, "a row's bits must fit in a word");
  const Sequence& sequence = site.sequence;
  Visibility visible;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = site.row + lane_row() + 8 * half;
    const Range seen =
        kTransposed ? band.queries(sequence, row, row) : band.keys(sequence, row, row);
    const bool exists = row < (kTransposed ? sequence.k_length : sequence.q_length);
    visible.rows[half] =
        exists ? bits_before(seen.end - site.column) & ~bits_before(seen.begin - site.column) : 0;
  }
  return visible;
}

template <bool kTransposed, int kColumns>
__device__ __forceinline__ void apply_key_mask(const Rows& mask, const Site& site,
                                               Visibility& visible) {
  const Sequence& sequence = site.sequence;
  const auto is_visible = [&](int key) {
    return key < sequence.k_length &&
           *mask.row<uint8_t>(sequence.batch, sequence.k_start + key, 0) != 0;
  };
  if constexpr (kTransposed) {
    if (!is_visible(site.row + lane_row())) visible.rows[0] = 0;
    if (!is_visible(site.row + lane_row() + 8)) visible.rows[1] = 0;
  } else {
    // Lane n looks up bit n for each of the four threads of a row.
    const int column = lane_index() / 2 * 8 + lane_index() % 2;
    uint32_t own = 0;
#pragma unroll
    for (int pair = 0; pair < 8; pair += 2) {
      const uint32_t bits = __ballot_sync(
          cuda::kAllLanes, column < kColumns && is_visible(site.column + column + pair));
      if (pair == lane_column()) own = bits;
    }
    visible.rows[0] &= own;
    visible.rows[1] &= own;
  }
}

// Reads only visible elements, so it stays in bounds.
template <class Bias, bool kTransposed, int kColumns>
__device__ __forceinline__ void add_bias(const ScoreTensor& bias, const Site& site,
                                         const Visibility& visible, Fragment<kColumns>& scores) {
  const int64_t row_stride = kTransposed ? bias.key_stride : bias.query_stride;
  const int64_t column_stride = kTransposed ? bias.query_stride : bias.key_stride;
  const Bias* first =
      static_cast<const Bias*>(bias.data) + bias.offset(site.sequence.batch, site.head, 0, 0) +
      (site.row + lane_row()) * row_stride + (site.column + lane_column()) * column_stride;
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) {
    const Bias* element = first + 8 * half_of(i) * row_stride + i % 2 * column_stride;
    const float value = visible.at(i) ? static_cast<float>(*element) : 0.0F;
    scores.x[i] = value <= kHiddenBias ? -cuda::kInfinity : fmaf(value, cuda::kLog2E, scores.x[i]);
    if (i % 4 == 3) first += 8 * column_stride;
  }
}

// Leaves scores that are base-2 exponents once multiplied by exponent_scale(), with -inf for
// hidden keys. `clear` is from clear_columns(). Under a cap, on_slope(i, x) gets its derivative.
template <class T, Variant kVariant, bool kTransposed, int kColumns, class OnSlope>
__device__ __forceinline__ void mask_scores(const ForwardProblem& p, const Site& site, Range clear,
                                            Fragment<kColumns>& scores, const OnSlope& on_slope) {
  if constexpr (kVariant != Variant::kFull) {
    if (site.column < clear.begin || site.column + kColumns > clear.end) {
      band_visibility<kTransposed, kColumns>(p.band, site).hide(scores);
    }
  } else {
    Visibility visible = band_visibility<kTransposed, kColumns>(p.band, site);
    if (p.key_mask.data != nullptr)
      apply_key_mask<kTransposed, kColumns>(p.key_mask, site, visible);
    if (p.softcap > 0) {
      const float inverse_cap = __fdividef(0.25F, 0.25F * p.softcap);  // in range for any cap
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) {
        const float capped = cuda::fast_tanh(scores.x[i] * p.scale * inverse_cap);
        scores.x[i] = capped * p.softcap * cuda::kLog2E;
        on_slope(i, fmaf(-capped, capped, 1));
      }
    } else {
      scores.scale(p.scale * cuda::kLog2E);
    }
    if (p.bias.data != nullptr && p.bias.dtype == FASTATTN_DTYPE_FLOAT32) {
      add_bias<float, kTransposed>(p.bias, site, visible, scores);
    } else if (p.bias.data != nullptr) {
      add_bias<T, kTransposed>(p.bias, site, visible, scores);
    }
    visible.hide(scores);
  }
}

}  // namespace fastattn::attention
