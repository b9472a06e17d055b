// How blocks share the gradient of the bias. Each owns a tile of it, and visits in a fixed order
// every tile of scores that is summed into that.
#pragma once

#include "attention/cuda/common/scores.cuh"
#include "attention/problem.h"
#include "cuda/ptx/numeric.cuh"

namespace fastattn::attention {

// For element i of a fragment whose rows are queries. Others have a weight of 0, but would still
// spread their sequence's NaN.
__device__ __forceinline__ bool is_within_lengths(const Site& site, int i) {
  return site.row + lane_row() + 8 * half_of(i) < site.sequence.q_length &&
         site.column + lane_column() + column_of(i) < site.sequence.k_length;
}

template <int kQueries, int kKeys>
class BiasTile {
 public:
  using Sums = float[kQueries][kKeys + 1];

  static int64_t count(const BackwardProblem& p) {
    if (p.dbias.data == nullptr) return 0;
    const auto& [batch, heads, queries, keys] = p.dbias_shape;
    return int64_t{batch} * heads * ceil_div(queries, kQueries) * ceil_div(keys, kKeys);
  }

  __device__ __forceinline__ explicit BiasTile(const BackwardProblem& p) : p_(p) {
    uint32_t index = blockIdx.x;
    const auto take = [&](uint32_t extent) {
      const uint32_t value = index % extent;
      index /= extent;
      return static_cast<int>(value);
    };
    key_ = take(ceil_div(p.dbias_shape[3], kKeys)) * kKeys;
    query_ = take(ceil_div(p.dbias_shape[2], kQueries)) * kQueries;
    head_ = take(p.dbias_shape[1]);
    batch_ = static_cast<int>(index);
  }

  // Calls visit(sequence, head, query, key) with each tile's first query and key.
  template <class Visit>
  __device__ __forceinline__ void for_each_source(const Visit& visit) const {
    const auto end = [&](int axis, int own, int all) {
      return p_.dbias_shape[axis] == 1 ? all : min(own, all);
    };
    const BatchLayout layout = p_.layout();
    SequenceWalk walk(layout);
    const int first = batch_ * p_.dbias_sequences;
    walk.skip_to(first);
#pragma unroll 1
    for (int batch = first; batch < min(first + p_.dbias_sequences, p_.batch); ++batch) {
      const PlacedSequence placed = walk.next();
      if (placed.faulty()) continue;
      const Sequence sequence = placed.sequence(batch);
#pragma unroll 1
      for (int head = head_; head < end(1, head_ + 1, p_.heads); ++head) {
#pragma unroll 1
        for (int query = query_; query < end(2, query_ + 1, sequence.q_length); query += kQueries) {
          const Range seen = p_.band.keys(sequence, query, query + kQueries - 1);
#pragma unroll 1
          for (int key = max(key_, seen.begin / kKeys * kKeys); key < end(3, key_ + 1, seen.end);
               key += kKeys)
            visit(sequence, head, query, key);
        }
      }
    }
  }

  // The block writes its tile from sums in shared memory, which every thread has just written.
  __device__ __forceinline__ void store(Sums& sums) const {
    const auto thread = static_cast<int>(threadIdx.x), threads = static_cast<int>(blockDim.x);
    __syncthreads();
    if (p_.dbias_shape[3] == 1 && thread < kQueries) {
      for (int key = 1; key < kKeys; ++key) sums[thread][0] += sums[thread][key];
    }
    __syncthreads();
    if (p_.dbias_shape[2] == 1 && thread < kKeys) {
      for (int query = 1; query < kQueries; ++query) sums[0][thread] += sums[query][thread];
    }
    __syncthreads();
    for (int i = thread; i < kQueries * kKeys; i += threads) {
      const int query = query_ + i / kKeys, key = key_ + i % kKeys;
      if (query < p_.dbias_shape[2] && key < p_.dbias_shape[3])
        cuda::store_float(p_.dbias.data, p_.dbias.dtype, p_.dbias.offset(batch_, head_, query, key),
                          sums[i / kKeys][i % kKeys]);
    }
  }

 private:
  const BackwardProblem& p_;
  int batch_, head_, query_, key_;
};

}  // namespace fastattn::attention
