// Backward's arithmetic on a warp's transposed fragments: rows are keys and columns are queries.
#pragma once

#include "cuda/shared_memory.cuh"
#include "kernels/attention/gathered_scores.cuh"
#include "kernels/attention/gradient_buffers.h"
#include "kernels/attention/keep_bits.cuh"

namespace fastattn::attention {

// A tile of queries' entries of GradientBuffers, in shared memory.
template <int kQueries>
struct alignas(16) QueryStatistics {
  float lse[kQueries], delta[kQueries];

  // Starts to copy a query's entries to `slot`, or zeros past the length.
  __device__ __forceinline__ void load_async(const GradientBuffers& buffers,
                                             const Sequence& sequence, int head, int query,
                                             int slot) {
    const int64_t index = buffers.index(sequence, head, query);
    const bool exists = query < sequence.q_length;
    cuda::copy_async<4>(cuda::shared_address(&lse[slot]), buffers.lse + index, exists);
    cuda::copy_async<4>(cuda::shared_address(&delta[slot]), buffers.delta + index, exists);
  }
  // The same for the caller's lse alone.
  __device__ __forceinline__ void load_lse_async(const Rows& from, const Sequence& sequence,
                                                 int head, int query, int slot) {
    cuda::copy_async<4>(cuda::shared_address(&lse[slot]),
                        from.row<float>(sequence.batch, sequence.q_start + query, head),
                        query < sequence.q_length);
  }
};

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

// Turns the product K.Qt into the probabilities. `on_slope` and `staged` are as for mask_scores().
template <class T, Variant kVariant, int kTile, int kQueries, class Place, class OnSlope,
          class Staged>
__device__ __forceinline__ void recompute_weights(const ForwardProblem& p, const Place& site,
                                                  Range clear,
                                                  const QueryStatistics<kTile>& statistics,
                                                  Fragment<kQueries>& scores,
                                                  const OnSlope& on_slope, const Staged& staged) {
  mask_scores<T, kVariant, true>(p, site, clear, scores, on_slope, staged);
  const float scale = exponent_scale<kVariant>(p);
  for_each_column_value<kQueries>(statistics.lse, [&](int i, float lse) {
    // With huge scores, rounding in lse could otherwise make a probability infinite.
    scores.x[i] = cuda::fast_exp2(cuda::at_most_zero(fmaf(scores.x[i], scale, -lse)));
  });
}

// Turns the product V.dOt into the factor between a probability and its score's gradient.
template <Variant kVariant, int kTile, int kQueries>
__device__ __forceinline__ void centre_gradient(const ForwardProblem& p,
                                                const QueryStatistics<kTile>& statistics,
                                                const KeepBits<kVariant, true, kQueries>& keep,
                                                Fragment<kQueries>& gradient) {
  const float keep_scale = may_drop(kVariant) ? p.dropout.keep_scale : 1.0F;
  keep.drop(gradient);
  for_each_column_value<kQueries>(statistics.delta, [&](int i, float delta) {
    gradient.x[i] = fmaf(gradient.x[i], keep_scale, -delta);
  });
}

// Turns both products into the probabilities and the gradient of the scaled scores.
// `await_gradient` is called before the second is read.
template <class T, Variant kVariant, int kTile, int kQueries, class Place, class Staged,
          class Await>
__device__ __forceinline__ void differentiate_scores(
    const ForwardProblem& p, const Place& site, Range clear,
    const QueryStatistics<kTile>& statistics, const KeepBits<kVariant, true, kQueries>& keep,
    Fragment<kQueries>& scores, Fragment<kQueries>& gradient, const Staged& staged,
    const Await& await_gradient) {
  const auto centre = [&] {
    await_gradient();
    centre_gradient(p, statistics, keep, gradient);
  };
  // The cap's slope goes straight into the gradient, so that it needs no registers of its own.
  if constexpr (kVariant == Variant::kFull) centre();
  recompute_weights<T, kVariant>(
      p, site, clear, statistics, scores, [&](int i, float slope) { gradient.x[i] *= slope; },
      staged);
  if constexpr (kVariant != Variant::kFull) {
    cuda::pin(scores.x);
    centre();
  }
#pragma unroll
  for (int i = 0; i < kQueries / 2; ++i) gradient.x[i] *= scores.x[i];
}

}  // namespace fastattn::attention
