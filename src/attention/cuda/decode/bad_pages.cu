#include "attention/cuda/decode/decode.h"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/numeric.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kThreads = 256;

struct Params {
  ForwardProblem problem;
  FaultSink faults;
};

// A block takes a sequence.
__global__ void __launch_bounds__(kThreads)
    bad_pages_kernel(const __grid_constant__ Params params) {
  const auto& [p, faults] = params;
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
  if (first_bad != INT32_MAX || batch == 0) cuda::wait_for_previous_kernel();
  if (first_bad == INT32_MAX) return;

  if (thread == 0) cuda::record_fault(faults, p.pages.fault(batch, first_bad));
  for (int row = thread; row < q.length * p.heads; row += kThreads) {
    const int token = q.start + row / p.heads, head = row % p.heads;
    if (p.lse.data != nullptr) *p.lse.row<float>(batch, token, head) = nanf("");
    for (int d = 0; d < p.value_dim; ++d)
      cuda::store_float(p.out.data, p.dtype,
                        p.out.offset(batch, token, head) + d * p.out.feature_stride, nanf(""));
  }
}

}  // namespace

void report_bad_pages(const ForwardProblem& problem, const Launch& launch) {
  cuda::launch_kernel<bad_pages_kernel>({problem.batch, kThreads, 0, launch.overlaps},
                                        launch.stream, Params{problem, launch.faults});
}

}  // namespace fastattn::attention
