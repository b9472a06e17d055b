// Backward's arithmetic on a warp's transposed fragments: rows are keys and columns are queries.
#pragma once

#include "attention/cuda/common/gathered_scores.cuh"
#include "attention/cuda/common/gradient_buffers.h"
#include "attention/cuda/common/keep_bits.cuh"
#include "cuda/ptx/shared_memory.cuh"

namespace fastattn::attention {

// A tile of queries' entries of GradientBuffers, in shared memory.
template <int kQueries>
struct alignas(16) QueryStatistics {
  float lse[kQueries], delta[kQueries];

  // Starts to copy a query's entries to `slot`, or zeros past the length.
  __device__ __forceinline__ void load_async(const GradientBuffers& buffers,
                                             const Sequence& sequence, int head, int query,
                                             int slot) {
    load_async<1>(buffers, buffers.index(sequence, head, query), sequence.q_length - query, slot);
  }
  // The same for kCount neighbours, of which the first `left` exist.
  template <int kCount>
  __device__ __forceinline__ void load_async(const GradientBuffers& buffers, int64_t index,
                                             int left, int slot) {
    const float *lses = buffers.lse + index, *deltas = buffers.delta + index;
    if constexpr (kCount > 1) cuda::pin_address(lses), cuda::pin_address(deltas);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      cuda::copy_async<4>(cuda::shared_address(&lse[slot + i]), lses + i, i < left);
      cuda::copy_async<4>(cuda::shared_address(&delta[slot + i]), deltas + i, i < left);
    }
  }
  // The same for the caller's lse alone.
  __device__ __forceinline__ void load_lse_async(const float* from, bool exists, int slot) {
    cuda::copy_async<4>(cuda::shared_address(&lse[slot]), from, exists);
  }

  [[nodiscard]] __device__ __forceinline__ bool is_large(int slot) const {
    return __float_as_int(lse[slot]) == kLargeRowMark;
  }
  // By a whole warp.
  [[nodiscard]] __device__ __forceinline__ bool has_large_rows() const {
    constexpr int kEach = ceil_div(kQueries, 32);
    struct alignas(4 * kEach) Words {
      int32_t x[kEach];
    };
    const Words own = reinterpret_cast<const Words*>(lse)[lane_index() % (kQueries / kEach)];
    int32_t least = own.x[0];
#pragma unroll
    for (int i = 1; i < kEach; ++i) least = min(least, own.x[i]);
    return __any_sync(cuda::kAllLanes, least == kLargeRowMark);
  }
};

// The lse of a thread's columns among the first kColumns, read ahead of the products, which would
// hold the reads up.
template <int kColumns>
struct EarlyLse {
  float2 pairs[kColumns / 8 + (kColumns == 0 ? 1 : 0)];

  EarlyLse() = default;
  __device__ __forceinline__ explicit EarlyLse(const float* lse) {
#pragma unroll
    for (int column = 0; column < kColumns; column += 8)
      pairs[column / 8] = *reinterpret_cast<const float2*>(&lse[column + lane_column()]);
  }
  [[nodiscard]] __device__ __forceinline__ float of(int i, float otherwise) const {
    if (column_of(i) >= kColumns) return otherwise;
    return i % 2 == 0 ? pairs[i / 4].x : pairs[i / 4].y;
  }
};

// Where a step finds the norms of its large rows. It reads the sequence only if it has one.
struct LargeRows {
  bool any;  // if not, it has none
  const GradientBuffers& buffers;
  const Sequence& sequence;
};

// A large row's lse counts as 0, so its scores must lose all of it.
template <int kTile, int kQueries, class Place>
__device__ __forceinline__ void normalise_large_rows(const Place& site, const LargeRows& large,
                                                     const QueryStatistics<kTile>& statistics,
                                                     Fragment<kQueries>& scores) {
  if (!statistics.has_large_rows()) return;
  const RowNorm* norms = large.buffers.norms + large.buffers.index(large.sequence, site.head, 0);
#pragma unroll
  for (int offset = 0; offset < kQueries; offset += 16) {
    const int query = site.column_at(offset) + lane_index() % 16;
    const bool is_large = statistics.is_large(offset + lane_index() % 16);
    if (!__any_sync(cuda::kAllLanes, is_large)) continue;
    // Half of the lanes fetch a column's peak, and the others its rest, which takes one register.
    const float own = !is_large ? 0.0F : lane_index() < 16 ? norms[query].peak : norms[query].rest;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int column = j / 2 * 8 + j % 2 + lane_column(), i = offset / 2 + j / 2 * 4 + j % 2;
      const float peak = __shfl_sync(cuda::kAllLanes, own, column),
                  rest = __shfl_sync(cuda::kAllLanes, own, column + 16);
      scores.x[i] = __fsub_rn(scores.x[i], peak) - rest;
      scores.x[i + 2] = __fsub_rn(scores.x[i + 2], peak) - rest;
    }
  }
}

// Turns the product K.Qt into the probabilities. `on_slope` and `staged` are as for mask_scores().
template <class T, Features kFeatures, int kTile, int kQueries, class Place, class OnSlope,
          class Staged, int kEarly = 0>
__device__ __forceinline__ void recompute_weights(
    const ForwardProblem& p, const Place& site, Range clear,
    const QueryStatistics<kTile>& statistics, const LargeRows& large, Fragment<kQueries>& scores,
    const OnSlope& on_slope, const Staged& staged, const EarlyLse<kEarly>& early = {}) {
  // Most steps of the leanest kernels need neither, and each jump over code costs them a percent.
  bool is_plain = false;
  if constexpr ((kFeatures & ~Features{kDropout | kMapped}) == 0 && std::is_base_of_v<Site, Place>)
    is_plain = !(site.template hides<kFeatures>(clear, kQueries) | large.any);
  if (!is_plain) {
    mask_scores<T, kFeatures, true>(p, site, clear, scores, on_slope, staged);
    if (large.any) [[unlikely]]
      normalise_large_rows(site, large, statistics, scores);
  }
  const float scale = score_unit<kFeatures>(p) * cuda::kLog2E;
  for_each_column_value<kQueries>(statistics.lse, [&](int i, float lse) {
    scores.x[i] = cuda::fast_exp2(fmaf(scores.x[i], scale, -early.of(i, lse)));
  });
}

// Turns the product V.dOt into the factor between a probability and its score's gradient.
template <Features kFeatures, int kTile, int kQueries>
__device__ __forceinline__ void centre_gradient(const ForwardProblem& p,
                                                const QueryStatistics<kTile>& statistics,
                                                const KeepBits<kFeatures, true, kQueries>& keep,
                                                Fragment<kQueries>& gradient) {
  const float keep_scale = may_drop(kFeatures) ? p.dropout.keep_scale : 1.0F;
  keep.drop(gradient);
  for_each_column_value<kQueries>(statistics.delta, [&](int i, float delta) {
    gradient.x[i] = fmaf(gradient.x[i], keep_scale, -delta);
  });
}

// Turns that factor into the gradient, by probabilities that have been rounded.
template <class T, int kQueries>
__device__ __forceinline__ void multiply_by_rounded(
    Fragment<kQueries>& gradient, const cuda::PackedFragment<T, kQueries>& weights) {
#pragma unroll
  for (int i = 0; i < kQueries / 2; i += 2) {
    const float2 pair = cuda::unpack_pair<T>(weights.block[i / 8].x[i / 2 % 4]);
    gradient.x[i] *= pair.x, gradient.x[i + 1] *= pair.y;
  }
}

// Turns both products into the probabilities and the gradient of the scaled scores.
// `await_gradient` is called before the second is read.
template <class T, Features kFeatures, int kTile, int kQueries, class Place, class Staged,
          class Await, int kEarly = 0>
__device__ __forceinline__ void differentiate_scores(
    const ForwardProblem& p, const Place& site, Range clear,
    const QueryStatistics<kTile>& statistics, const LargeRows& large,
    const KeepBits<kFeatures, true, kQueries>& keep, Fragment<kQueries>& scores,
    Fragment<kQueries>& gradient, const Staged& staged, const Await& await_gradient,
    const EarlyLse<kEarly>& early = {}) {
  const auto centre = [&] {
    await_gradient();
    centre_gradient(p, statistics, keep, gradient);
  };
  // The cap's slope goes straight into the gradient, so that it needs no registers of its own.
  if constexpr ((kFeatures & kSoftcap) != 0) centre();
  recompute_weights<T, kFeatures>(
      p, site, clear, statistics, large, scores,
      [&](int i, float slope) { gradient.x[i] *= slope; }, staged, early);
  if constexpr ((kFeatures & kSoftcap) == 0) {
    cuda::pin(scores.x);
    centre();
  }
#pragma unroll
  for (int i = 0; i < kQueries / 2; ++i) gradient.x[i] *= scores.x[i];
}

}  // namespace fastattn::attention
