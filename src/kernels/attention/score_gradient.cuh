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
};

// Calls body(i, value) with the value of each element's column.
template <int kColumns, class Body>
__device__ __forceinline__ void for_each_column_value(const float (&values)[kColumns],
                                                      const Body& body) {
#pragma unroll
  for (int i = 0; i < kColumns / 2; i += 4) {
    const float2 pair = *reinterpret_cast<const float2*>(&values[column_of(i) + lane_column()]);
    body(i, pair.x);
    body(i + 1, pair.y);
    body(i + 2, pair.x);
    body(i + 3, pair.y);
  }
}

// Turns the products K.Qt and V.dOt into the probabilities and the gradient of the scaled scores.
// `await_gradient` is called before the second is read.
template <class T, Variant kVariant, int kQueries, class Place, class Staged, class Await>
__device__ __forceinline__ void differentiate_scores(
    const ForwardProblem& p, const Place& site, Range clear,
    const QueryStatistics<kQueries>& statistics, const KeepBits<kVariant, true, kQueries>& keep,
    Fragment<kQueries>& scores, Fragment<kQueries>& gradient, const Staged& staged,
    const Await& await_gradient) {
  const auto centre_gradient = [&] {
    await_gradient();
    const float keep_scale = may_drop(kVariant) ? p.dropout.keep_scale : 1.0F;
    for_each_column_value(statistics.delta, [&](int i, float delta) {
      gradient.x[i] = keep.at(i) ? fmaf(gradient.x[i], keep_scale, -delta) : -delta;
    });
  };

  // The cap's slope goes straight into the gradient, so that it needs no registers of its own.
  if constexpr (kVariant == Variant::kFull) centre_gradient();
  mask_scores<T, kVariant, true>(
      p, site, clear, scores, [&](int i, float slope) { gradient.x[i] *= slope; }, staged);
  const float scale = exponent_scale<kVariant>(p);
  for_each_column_value(statistics.lse, [&](int i, float lse) {
    // With huge scores, rounding in lse could otherwise make a probability infinite.
    scores.x[i] = cuda::fast_exp2(cuda::at_most_zero(fmaf(scores.x[i], scale, -lse)));
  });
  if constexpr (kVariant != Variant::kFull) {
    cuda::pin(scores.x);
    centre_gradient();
  }
#pragma unroll
  for (int i = 0; i < kQueries / 2; ++i) gradient.x[i] *= scores.x[i];
}

}  // namespace fastattn::attention
