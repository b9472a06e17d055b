// A warp's fragment of scores: where it lies, and which of its elements are visible. Forward's rows
// are queries; backward's are keys, which is called transposed.
#pragma once

#include <cstdint>

#include "attention/cuda/common/score_policy.cuh"
#include "cuda/ptx/fragment.cuh"
#include "cuda/ptx/tile.cuh"

namespace fastattn::attention {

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

// The same for out and its gradient, and for v and its gradient.
template <class T>
__device__ __forceinline__ cuda::GlobalTile<T> output_rows(const ForwardProblem& p,
                                                           const Rows& rows,
                                                           const Sequence& sequence, int head,
                                                           int row, int column = 0) {
  return query_rows<T>(p, rows, sequence, head, row, column).with_columns(p.value_dim - column);
}

template <class T>
__device__ __forceinline__ cuda::GlobalTile<T> value_rows(const ForwardProblem& p, const Rows& rows,
                                                          const Sequence& sequence, int head,
                                                          int row, int column = 0) {
  return key_rows<T>(p, rows, sequence, head, row, column).with_columns(p.value_dim - column);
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

  // `clear` is from clear_keys() or clear_queries().
  [[nodiscard]] __device__ __forceinline__ bool crosses(Range clear, int columns) const {
    return column < clear.begin || column + columns > clear.end;
  }
  // Whether a kernel that reads no mask itself may have a score to hide.
  template <Features kFeatures>
  [[nodiscard]] __device__ __forceinline__ bool hides(Range clear, int columns) const {
    return crosses(clear, columns);
  }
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

// With kBatched, many loads are in flight, which takes registers.
template <class Element, bool kTransposed, int kColumns, bool kBatched = false, class Body>
__device__ __forceinline__ void for_each_element(const ScoreTensor& tensor, const Site& site,
                                                 Visibility visible, const Body& body) {
  const int64_t row_stride = kTransposed ? tensor.key_stride : tensor.query_stride;
  const int64_t column_stride = kTransposed ? tensor.query_stride : tensor.key_stride;
  const Element* first = static_cast<const Element*>(tensor.data) +
                         tensor.offset(site.sequence.batch, site.head, 0, 0) +
                         (site.row + lane_row()) * row_stride +
                         (site.column + lane_column()) * column_stride;
  if constexpr (kBatched) {
    constexpr int kAtOnce = 16;
    static_assert(kColumns / 2 % kAtOnce == 0);
    const Element* next[] = {first, first + column_stride, first + 8 * row_stride,
                             first + 8 * row_stride + column_stride};
#pragma unroll
    for (int begin = 0; begin < kColumns / 2; begin += kAtOnce) {
      Element values[kAtOnce];
#pragma unroll
      for (int i = begin; i < begin + kAtOnce; ++i) {
        cuda::pin_address(next[i % 4]);  // or each load works its own out
        values[i - begin] = visible.at(i) ? __ldg(next[i % 4]) : Element{};
        next[i % 4] += 8 * column_stride;
      }
#pragma unroll
      for (int i = begin; i < begin + kAtOnce; ++i) body(i, values[i - begin]);
    }
  } else {
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) {
      const Element* element = first + 8 * half_of(i) * row_stride + i % 2 * column_stride;
      body(i, visible.at(i) ? *element : Element{});
      if (i % 4 == 3) first += 8 * column_stride;
    }
  }
}

// Calls body(i, value) with the value of each element's column.
template <int kColumns, class Body>
__device__ __forceinline__ void for_each_column_value(const float* values, const Body& body) {
#pragma unroll
  for (int i = 0; i < kColumns / 2; i += 4) {
    const float2 pair = *reinterpret_cast<const float2*>(&values[column_of(i) + lane_column()]);
    body(i, pair.x);
    body(i + 1, pair.y);
    body(i + 2, pair.x);
    body(i + 3, pair.y);
  }
}

// A Site as the places of apply_options().
template <bool kTransposed, int kColumns, bool kBatched = false>
struct TilePlaces : UnmappedPlaces {
  const Site& site;

  [[nodiscard]] __device__ __forceinline__ int batch() const { return site.sequence.batch; }
  [[nodiscard]] __device__ __forceinline__ const Sequence& lengths() const { return site.sequence; }
  [[nodiscard]] __device__ __forceinline__ ScorePlace at(int i) const {
    const int row = site.row + lane_row() + 8 * half_of(i),
              column = site.column + lane_column() + column_of(i);
    return {site.head, kTransposed ? column : row, kTransposed ? row : column};
  }
  [[nodiscard]] __device__ __forceinline__ float distance(const Band& band, int i) const {
    const int shift = band.shift(site.sequence);
    const auto first = static_cast<float>(site.row + lane_row() - site.column - lane_column() +
                                          (kTransposed ? -shift : shift));
    return fabsf(first + static_cast<float>(8 * half_of(i) - column_of(i)));
  }
  [[nodiscard]] __device__ __forceinline__ Visibility in_band(const Band& band) const {
    return band_visibility<kTransposed, kColumns>(band, site);
  }
  __device__ __forceinline__ void hide_keys(const Rows& mask, Visibility& visible) const {
    apply_key_mask<kTransposed, kColumns>(mask, site, visible);
  }
  template <class Element, class Body>
  __device__ __forceinline__ void read(const ScoreTensor& tensor, Visibility visible,
                                       const Body& body) const {
    for_each_element<Element, kTransposed, kColumns, kBatched>(tensor, site, visible, body);
  }
};

// Applies a block layout, if there is one, in a kernel that does not gather its tiles.
template <bool kTransposed, int kColumns>
__device__ __forceinline__ void hide_absent(const Sparsity& sparsity, const Site& site,
                                            Fragment<kColumns>& scores) {
  if (sparsity.layout.words == nullptr) return;
  const TilePlaces<kTransposed, kColumns> places{{}, site};
  uint32_t first = 0, second = 0;
#pragma unroll 1
  for (int i = 0; i < kColumns / 2; i += 2) {
    const auto shows = [&](ScorePlace at) {
      return sparsity.visible_keys(at.head, at.query, at.key & -8) >> (at.key & 7) & 1;
    };
    const uint32_t bits = (shows(places.at(i)) + 2 * shows(places.at(i + 1))) * Visibility::bit(i);
    first |= half_of(i) == 0 ? bits : 0;
    second |= half_of(i) == 0 ? 0 : bits;
  }
  Visibility{{first, second}}.hide(scores);
}

// apply_options() for a Site.
template <class T, Features kFeatures, bool kTransposed, int kColumns, class OnSlope, class Staged>
__device__ __forceinline__ void mask_scores(const ForwardProblem& p, const Site& site, Range clear,
                                            Fragment<kColumns>& scores, const OnSlope& on_slope,
                                            const Staged& staged) {
  constexpr bool kBatched = (kFeatures & kOptions) == kOtherBias;
  apply_options<T, kFeatures>(p, TilePlaces<kTransposed, kColumns, kBatched>{{}, site},
                              site.crosses(clear, kColumns), scores, on_slope, staged);
}

}  // namespace fastattn::attention
