#include "attention/cuda/decode/decode.h"
#include "attention/cuda/decode/own_lengths.h"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/numeric.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kThreads = 256;

struct Params {
  ForwardProblem problem;
  FaultSink faults;
  bool and_lengths;
};

// Whether a sequence before this one has a bad length. The whole block calls it.
__device__ __forceinline__ bool follows_bad_length(const SequenceAxis& keys, int batch) {
  bool found = false;
  for (auto earlier = static_cast<int>(threadIdx.x); earlier < batch; earlier += kThreads)
    found |= place(keys, earlier, 0).fault.rule != Rule::kNone;
  return __syncthreads_or(found ? 1 : 0) != 0;
}

// A block takes a sequence.
__global__ void __launch_bounds__(kThreads)
    bad_pages_kernel(const __grid_constant__ Params params) {
  const auto& [p, faults, and_lengths] = params;
  const auto batch = static_cast<int>(blockIdx.x), thread = static_cast<int>(threadIdx.x);
  __shared__ int highest, first_bad;
  if (thread == 0) highest = 0, first_bad = INT32_MAX;
  __syncthreads();
  int own = 0;
  for (int earlier = thread; p.queries.ragged && earlier <= batch; earlier += kThreads)
    own = max(own, p.queries.entry(earlier));
  atomicMax(&highest, own);
  __syncthreads();
  const Placement q = place(p.queries, batch, highest), k = place(p.keys, batch, 0);
  const Range seen = p.seen_keys({batch, q.start, q.length, 0, k.length});
  for (int index = seen.begin / p.pages.page_size + thread;
       seen.begin < seen.end && index <= (seen.end - 1) / p.pages.page_size; index += kThreads) {
    if (!p.pages.exists(p.pages.entry(batch, index))) atomicMin(&first_bad, index);
  }
  __syncthreads();
  // One block waits in any case, so that this kernel's end implies the previous one's.
  const bool has_bad_length = and_lengths && k.fault.rule != Rule::kNone;
  const bool is_bad = has_bad_length || first_bad != INT32_MAX;
  if (is_bad || batch == 0) cuda::wait_for_previous_kernel();
  if (!is_bad) return;

  if (!(and_lengths && follows_bad_length(p.keys, batch)) && thread == 0)
    cuda::record_fault(faults, has_bad_length ? k.fault : p.pages.fault(batch, first_bad));
  for (int row = thread; row < q.length * p.heads; row += kThreads) {
    const int token = q.start + row / p.heads, head = row % p.heads;
    if (p.lse.data != nullptr) *p.lse.row<float>(batch, token, head) = nanf("");
    for (int d = 0; d < p.value_dim; ++d)
      cuda::store_float(p.out.data, p.dtype,
                        p.out.offset(batch, token, head) + d * p.out.feature_stride, nanf(""));
  }
}

void launch_report(const Params& params, const Launch& launch) {
  cuda::launch_kernel<bad_pages_kernel>({params.problem.batch, kThreads, 0, launch.overlaps},
                                        launch.stream, params);
}

}  // namespace

void report_bad_pages(const ForwardProblem& problem, const Launch& launch) {
  launch_report({problem, launch.faults, false}, launch);
}

void report_bad_pages_and_lengths(const ForwardProblem& problem, const Launch& launch) {
  launch_report({problem, launch.faults, true}, launch);
}

}  // namespace fastattn::attention
