// What happens to a warp's fragment of scores between the product and the exponential: masks, the
// cap, the bias, and dropout's decisions. Forward's rows are queries; backward's are keys, which
// is called transposed.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "attention/cuda/common/features.h"
#include "attention/problem.h"
#include "cuda/ptx/fragment.cuh"
#include "cuda/ptx/tile.cuh"

namespace fastattn::attention {

using cuda::column_of;
using cuda::Fragment;
using cuda::half_of;
using cuda::lane_column;
using cuda::lane_index;
using cuda::lane_row;

// The part of the scale that masked scores still lack. Variants with a bias have applied it.
template <Variant kVariant>
__device__ __forceinline__ float score_unit(const ForwardProblem& p) {
  return may_add_bias(kVariant) ? 1.0F : p.scale;
}

// In range for any cap.
__device__ __forceinline__ float inverse_cap(const ForwardProblem& p) {
  return __fdividef(0.25F, 0.25F * p.softcap);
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
  static __device__ __forceinline__ int listed_at(int /*offset*/) { return 0; }
};

// The columns that all 16 queries from `row` see, as far as lengths and the band go. Queries past
// the length are never stored, so they need no mask.
__device__ __forceinline__ Range clear_keys(const Band& band, const Sequence& sequence, int row) {
  return band.keys(sequence, row + 15, row);
}

// The same for 16 keys.
__device__ __forceinline__ Range clear_queries(const Band& band, const Sequence& sequence,
                                               int row) {
  return row + 16 <= sequence.k_length ? band.queries(sequence, row + 15, row) : Range{0, 0};
}

// One bit for each of a thread's elements, a word for each of its two rows.
struct Visibility {
  uint32_t rows[2];

  static __device__ __forceinline__ uint32_t bit(int i) { return 1U << (i / 4 * 2 + i % 2); }
  [[nodiscard]] __device__ __forceinline__ bool at(int i) const {
    return (rows[half_of(i)] & bit(i)) != 0;
  }
  template <int kColumns>
  __device__ __forceinline__ void hide(Fragment<kColumns>& scores) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int j = 0; j < kColumns / 4; ++j) {
        const int i = j / 2 * 4 + half * 2 + j % 2;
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

// Calls body(i, value) for each element, with 0 for those that are not visible. It reads only the
// others, so it stays in bounds.
template <class Element, bool kTransposed, int kColumns, class Body>
__device__ __forceinline__ void for_each_element(const ScoreTensor& tensor, const Site& site,
                                                 Visibility visible, const Body& body) {
  const int64_t row_stride = kTransposed ? tensor.key_stride : tensor.query_stride;
  const int64_t column_stride = kTransposed ? tensor.query_stride : tensor.key_stride;
  const Element* first = static_cast<const Element*>(tensor.data) +
                         tensor.offset(site.sequence.batch, site.head, 0, 0) +
                         (site.row + lane_row()) * row_stride +
                         (site.column + lane_column()) * column_stride;
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) {
    const Element* element = first + 8 * half_of(i) * row_stride + i % 2 * column_stride;
    body(i, visible.at(i) ? *element : Element{});
    if (i % 4 == 3) first += 8 * column_stride;
  }
}

template <bool kTransposed, int kColumns>
__device__ __forceinline__ void add_alibi(const ForwardProblem& p, const Site& site,
                                          Fragment<kColumns>& scores) {
  const float slope = *p.alibi.row<float>(site.sequence.batch, 0, site.head);
  const int shift = p.band.shift(site.sequence);
  const auto apart = static_cast<float>(site.row + lane_row() - site.column - lane_column() +
                                        (kTransposed ? -shift : shift));
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i)
    scores.x[i] =
        fmaf(-slope, fabsf(apart + static_cast<float>(8 * half_of(i) - column_of(i))), scores.x[i]);
}

// -inf for a bias that hides its key. A comparison and a selection would crowd the integer unit.
__device__ __forceinline__ float with_infinity(float bias) {
  constexpr auto kLastVisible = std::bit_cast<float>(std::bit_cast<uint32_t>(kHiddenBias) - 1);
  return __fmaf_rd(__saturatef(kLastVisible - bias), std::numeric_limits<float>::lowest(), bias);
}

// Stands in for a StagedBias.
struct NoStagedBias {
  static constexpr bool kExists = false;
  template <class Place>
  __device__ __forceinline__ void start(const ForwardProblem& /*p*/, const Place& /*site*/,
                                        int /*column*/) {}
};

// Leaves scores that are exponents once multiplied by score_unit(), and -inf for a hidden key. Each
// way through here rounds a score alike, so that every kernel gets the same bits. `clear` is from
// clear_keys() or clear_queries(). Under a cap, on_slope(i, x) gets its derivative.
template <class T, Variant kVariant, bool kTransposed, int kColumns, class OnSlope, class Staged>
__device__ __forceinline__ void mask_scores(const ForwardProblem& p, const Site& site, Range clear,
                                            Fragment<kColumns>& scores, const OnSlope& on_slope,
                                            const Staged& staged) {
  bool hides = site.column < clear.begin || site.column + kColumns > clear.end;
  if constexpr (kVariant != Variant::kFull) {
    if constexpr (kVariant == Variant::kBias) staged.template add<T>(scores, p.scale);
    if (hides) band_visibility<kTransposed, kColumns>(p.band, site).hide(scores);
  } else {
    const bool is_staged = Staged::kExists && p.has_chunked_bias();
    const bool reads_bias = p.bias.data != nullptr && !is_staged;
    hides |= p.key_mask.data != nullptr || p.mask.data != nullptr;
    Visibility visible{};
    if (hides || reads_bias) visible = band_visibility<kTransposed, kColumns>(p.band, site);
    if (p.key_mask.data != nullptr)
      apply_key_mask<kTransposed, kColumns>(p.key_mask, site, visible);
    if (p.mask.data != nullptr) {
      for_each_element<uint8_t, kTransposed, kColumns>(
          p.mask, site, visible, [&](int i, uint8_t value) {
            if (value == 0) visible.rows[half_of(i)] &= ~Visibility::bit(i);
          });
    }

    float factor = p.scale;
    if (p.softcap > 0) {
      const float inverse = inverse_cap(p);
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) {
        scores.x[i] = cuda::fast_tanh(scores.x[i] * p.scale * inverse);
        on_slope(i, fmaf(-scores.x[i], scores.x[i], 1));
      }
      factor = p.softcap;
    }
    const auto add = [&](int i, auto element) {
      scores.x[i] = fmaf(scores.x[i], factor, with_infinity(static_cast<float>(element)));
    };
    if (is_staged) {
      if constexpr (Staged::kExists) staged.template add<T>(scores, factor);
    } else if (!reads_bias) {
      scores.scale(factor);
    } else if (p.bias.dtype == FASTATTN_DTYPE_FLOAT32) {
      for_each_element<float, kTransposed, kColumns>(p.bias, site, visible, add);
    } else {
      for_each_element<T, kTransposed, kColumns>(p.bias, site, visible, add);
    }
    if (p.alibi.data != nullptr) add_alibi<kTransposed>(p, site, scores);
    if (hides) visible.hide(scores);
  }
}

}  // namespace fastattn::attention
