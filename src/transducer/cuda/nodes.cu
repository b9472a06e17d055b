#include <climits>

#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"
#include "transducer/cuda/nodes.h"

namespace fastattn::transducer {
namespace {

constexpr int kThreads = 1024;

struct Params {
  Utterances batch;
  Utterance* entries;
  FaultSink faults;
};

// A warp looks for the first label that is no class.
__device__ int find_bad_label(const Utterances& batch, int b) {
  const int count = batch.label_count(b);
  uint32_t first = UINT_MAX;
  for (int u = cuda::lane_index(); u < count; u += 32) {
    if (!batch.is_class(batch.label(b, u))) first = min(first, static_cast<uint32_t>(u));
  }
  return static_cast<int>(__reduce_min_sync(cuda::kAllLanes, first));
}

__global__ void __launch_bounds__(kThreads) place_kernel(const __grid_constant__ Params params) {
  __shared__ int bad_labels[kThreads], first_faulty;
  cuda::release_next_kernel();
  const Utterances& batch = params.batch;
  const auto thread = static_cast<int>(threadIdx.x);
  if (thread == 0) first_faulty = INT_MAX;
  int64_t end = 0;
  for (int first = 0; first < batch.count; first += kThreads) {
    for (int i = thread / 32; i < min(batch.count - first, kThreads); i += kThreads / 32) {
      const int bad_label = find_bad_label(batch, first + i);
      if (cuda::lane_index() == 0) bad_labels[i] = bad_label;
    }
    const int b = first + thread;
    int64_t total = 0;
    const int64_t before = end + cuda::block_scan(b < batch.count ? batch.node_count(b) : 0, total);
    end += total;
    const Fault fault = b < batch.count ? batch.fault(b, before, bad_labels[thread]) : Fault{};
    const bool faulty = fault.rule != Rule::kNone;
    if (b < batch.count) params.entries[b] = batch.place(b, before, faulty);
    if (faulty) atomicMin(&first_faulty, b);
    __syncthreads();
    if (b == first_faulty) cuda::record_fault(params.faults, fault);
  }
  if (thread == 0) {
    const auto nodes = static_cast<int32_t>(min(end, int64_t{batch.capacity}));
    params.entries[batch.count] = {nodes, 0, 0, 0, first_faulty != INT_MAX};
  }
}

}  // namespace

void place_utterances(const Utterances& batch, const NodeTable& table, const Launch& launch) {
  cuda::launch_kernel<place_kernel>({1, kThreads}, launch.stream,
                                    Params{batch, table.entries, launch.faults});
}

}  // namespace fastattn::transducer
