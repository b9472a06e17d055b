// Recording a batch's first fault, once all of its verdicts are known.
#pragma once

#include <climits>

#include "cuda/ptx/fault.cuh"
#include "recurrence/cuda/work.cuh"

namespace fastattn::recurrence {

// The lowest index below `count` for which holds(index), or INT_MAX. The whole block calls it.
template <class Holds>
__device__ __forceinline__ int first_where(int count, const Holds& holds) {
  int own = INT_MAX;
  for (int i = thread_index(); i < count && own == INT_MAX; i += static_cast<int>(blockDim.x)) {
    if (holds(i)) own = i;
  }
  if (__syncthreads_or(own != INT_MAX ? 1 : 0) == 0) return INT_MAX;
  int lowest = 0;
  for (int bit = 1 << 30; bit > 0; bit /= 2) {
    if (__syncthreads_or(own < lowest + bit ? 1 : 0) == 0) lowest += bit;
  }
  return lowest;
}

// One block does it.
static __device__ __noinline__ void record_first_fault(const Problem& problem,
                                                       const Division& division,
                                                       const FaultSink& sink) {
  const Batch& batch = division.batch;
  const int b = first_where(batch.count, [&](int i) { return member_of(division, i).faulty(); });
  if (b == INT_MAX) return;
  Fault fault = member_of(division, b).fault;
  if (fault.rule == Rule::kPositiveDecay) {
    const Member member = batch.member(b, batch.axis.ragged ? division.highest[b] : 0, {});
    const int head = division.growing_heads[b];
    const Rows& decay = problem.log_decay;
    const auto first_positive = [&](int token) {
      const int64_t offset = decay.offset(b, member.start + token, head);
      float value = 0;
      for (int i = 0; i < problem.size && !(value > 0); ++i)
        value =
            cuda::load_float(decay.data, problem.decay_dtype, offset + i * decay.feature_stride);
      return value;
    };
    const int token = first_where(member.length, [&](int t) { return first_positive(t) > 0; });
    if (token != INT_MAX) locate_decay(fault, head, token, first_positive(token));
  }
  if (thread_index() == 0) cuda::record_fault(sink, fault);
}

}  // namespace fastattn::recurrence
