// A warp's way from its transposed fragment of dS to a BiasSink.
#pragma once

#include "attention/cuda/common/bias_sums.h"
#include "attention/cuda/common/scores.cuh"
#include "cuda/ptx/grid.cuh"

namespace fastattn::attention {

// Calls write(address, value) for the elements within the lengths. Eight lanes have neighbours.
template <class Element, int kQueries, class Write>
__device__ __forceinline__ void write_scores(const ScoreTensor& target, int64_t offset,
                                             const Site& site, const Fragment<kQueries>& values,
                                             const Write& write) {
  const int query = site.column + lane_column(), key = site.row + lane_row();
  const int queries = site.sequence.q_length - query, keys = site.sequence.k_length - key;
  Element* to = static_cast<Element*>(target.data) + offset +
                target.offset(site.sequence.batch, site.head, query, 0) + key;
#pragma unroll
  for (int i = 0; i < kQueries / 2; ++i) {
    if (column_of(i) < queries && 8 * half_of(i) < keys)
      write(to + i % 2 * target.query_stride + 8 * half_of(i), values.x[i]);
    if (i % 4 == 3) to += 8 * target.query_stride;
  }
}

template <class T, int kQueries>
__device__ __forceinline__ void sink_bias_gradient(const BiasSink& sink, const Site& site,
                                                   const Fragment<kQueries>& gradient) {
  const auto store = []<class Element>(Element* to, float value) { *to = value; };
  if (sink.copies > 0) {
    write_scores<float>(sink.target, blockIdx.x % sink.copies * sink.copy_stride, site, gradient,
                        [](float* to, float value) { cuda::add_to(to, value); });
  } else if (sink.target.dtype == FASTATTN_DTYPE_FLOAT32) {
    write_scores<float>(sink.target, 0, site, gradient, store);
  } else if (sink.target.data != nullptr) {
    write_scores<T>(sink.target, 0, site, gradient, store);
  }
}

}  // namespace fastattn::attention
