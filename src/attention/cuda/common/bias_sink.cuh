// A warp's way from its transposed fragment of dS to a BiasSink.
#pragma once

#include "attention/cuda/common/bias_sums.h"
#include "attention/cuda/common/scores.cuh"
#include "cuda/ptx/grid.cuh"

namespace fastattn::attention {

// Those within the lengths. Eight lanes have neighbours.
template <class Element, int kQueries>
__device__ __forceinline__ void store_scores(const ScoreTensor& target, const Site& site,
                                             const Fragment<kQueries>& values) {
  const int query = site.column + lane_column(), key = site.row + lane_row();
  const int queries = site.sequence.q_length - query, keys = site.sequence.k_length - key;
  Element* const first = static_cast<Element*>(target.data) +
                         target.offset(site.sequence.batch, site.head, query, 0) + key;
  Element* rows[] = {first, first + target.query_stride};
#pragma unroll
  for (int i = 0; i < kQueries / 2; ++i) {
    Element*& row = rows[i % 2];
    if (half_of(i) == 0) cuda::pin_address(row);
    __builtin_assume(__isGlobal(row));
    if (column_of(i) < queries && 8 * half_of(i) < keys) row[8 * half_of(i)] = values.x[i];
    if (half_of(i) == 1) row += 8 * target.query_stride;
  }
}

// Whole patches, with zeros past the lengths.
template <int kQueries>
__device__ __forceinline__ void add_patches(const BiasSink& sink, const Site& site,
                                            const Fragment<kQueries>& values) {
  const int queries = site.sequence.q_length - site.column,
            keys = site.sequence.k_length - site.row;
  if (keys <= 0) return;
  const auto inside = [&](int i) {
    return lane_column() + column_of(i) < queries && lane_row() + 8 * half_of(i) < keys
               ? values.x[i]
               : 0.0F;
  };
  float* to = static_cast<float*>(sink.target.data) + blockIdx.x % sink.copies * sink.copy_stride +
              sink.target.offset(site.sequence.batch, site.head, site.column, 0) +
              int64_t{site.row} * BiasSink::kPatchQueries + 4 * lane_index();
#pragma unroll
  for (int i = 0; i < kQueries / 2; i += 4) {
    if (column_of(i) >= queries) break;
    cuda::add_to(to, float4{inside(i), inside(i + 1), inside(i + 2), inside(i + 3)});
    to += BiasSink::kPatchQueries * sink.target.query_stride;
  }
}

template <class T, int kQueries>
__device__ __forceinline__ void sink_bias_gradient(const BiasSink& sink, const Site& site,
                                                   const Fragment<kQueries>& gradient) {
  if (sink.copies > 0) {
    add_patches(sink, site, gradient);
  } else if (sink.target.dtype == FASTATTN_DTYPE_FLOAT32) {
    store_scores<float>(sink.target, site, gradient);
  } else if (sink.target.data != nullptr) {
    store_scores<T>(sink.target, site, gradient);
  }
}

}  // namespace fastattn::attention
