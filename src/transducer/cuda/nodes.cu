#include <algorithm>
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

constexpr int kMostListingBlocks = 256;

struct ListParams {
  Loss loss;
  NodeRows all;
  NodeList list;
};

// A block goes through its share of the packed rows and their end, a row for each thread at a time,
// and calls visit(index, whether the row's node matters).
template <class Visit>
__device__ void for_own_rows(const ListParams& params, const Visit& visit) {
  const int rows = params.all.used() + 1;
  const int share = round_up(ceil_div(rows, static_cast<int>(gridDim.x)), kThreads);
  const int first = static_cast<int>(blockIdx.x) * share;
  for (int start = first; start < min(first + share, rows); start += kThreads) {
    const int index = start + static_cast<int>(threadIdx.x);
    visit(index, params.all.node(index).state == Node::kLive && params.loss.matters(index));
  }
}

__global__ void __launch_bounds__(kThreads)
    count_kernel(const __grid_constant__ ListParams params) {
  int count = 0;
  for_own_rows(params, [&](int, bool matters) { count += __syncthreads_count(matters ? 1 : 0); });
  if (threadIdx.x == 0) params.list.counts[1 + blockIdx.x] = count;
}

__global__ void __launch_bounds__(kThreads) list_kernel(const __grid_constant__ ListParams params) {
  static_assert(kMostListingBlocks <= kThreads);
  const NodeList& list = params.list;
  const int end = params.all.used();
  int64_t before = 0;
  cuda::block_scan(threadIdx.x < blockIdx.x ? list.counts[1 + threadIdx.x] : 0, before);
  for_own_rows(params, [&](int index, bool matters) {
    int64_t found = 0;
    const auto slot = static_cast<int32_t>(before + cuda::block_scan(matters ? 1 : 0, found));
    before += found;
    if (matters) list.nodes[slot] = index;
    if (index <= end) list.ranks[index] = 2U * slot + (matters ? 1 : 0);
    if (index == end) list.counts[0] = slot;
  });
}

}  // namespace

NodeList take_list(const Utterances& batch, WorkspaceCutter& cutter) {
  return {cutter.take<int32_t>(batch.capacity), cutter.take<uint32_t>(batch.capacity + 1),
          cutter.take<int32_t>(1 + kMostListingBlocks)};
}

void list_nodes(const Utterances& batch, const Loss& loss, const NodeTable& table,
                const NodeList& list, void* stream) {
  const cuda::Grid grid{std::min(ceil_div(batch.capacity + 1, kThreads), kMostListingBlocks),
                        kThreads};
  const ListParams params{loss, {table, true, batch.capacity}, list};
  cuda::launch_kernel<count_kernel>(grid, stream, params);
  cuda::launch_kernel<list_kernel>(grid, stream, params);
}

void place_utterances(const Utterances& batch, const NodeTable& table, const Launch& launch) {
  cuda::launch_kernel<place_kernel>({1, kThreads}, launch.stream,
                                    Params{batch, table.entries, launch.faults});
}

}  // namespace fastattn::transducer
