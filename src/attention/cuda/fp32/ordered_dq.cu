// The dq of a deterministic float32 call. A block owns a tile of queries, and computes its scores
// and their gradients once more.
#include "attention/cuda/fp32/gradient.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention::fp32 {
namespace {

template <int kDim>
__global__ void __launch_bounds__(kThreads, kDqResident<kDim>)
    dq_kernel(const __grid_constant__ BackwardParams params) {
  const BackwardProblem& p = params.problem;
  const Division& division = params.division;
  const auto slot = static_cast<int>(blockIdx.x);
  Work work;
  if (!find_work(division.schedule, slot / division.splits, work)) return;
  const Sequence& sequence = work.sequence;
  const int kv_head = work.head / p.group, first_row = first_warp_row(p);
  const auto queries = [&](const Rows& rows) {
    return query_rows<float>(p, rows, sequence, work.head, work.tile * kOwned);
  };
  const auto values = [&](int first) {
    return value_rows<float>(p, p.v, sequence, kv_head, first);
  };
  auto& tiles = cuda::dynamic_shared<Tiles<kDim, 2>>();
  auto& [k, v] = tiles.streamed;

  const auto dout = tiles.own(0, queries(p.dout).with_columns(p.value_dim), first_row);
  const auto q = tiles.own(1, queries(p.q), first_row);
  Steps<false> steps(p, work, slot % division.splits, division.splits);
  if (steps.any()) v.load_async(values(steps.column()));
  const PhiloxKey key = dropout_key<kAllFeatures>(p.dropout);
  Site site{sequence, work.head, work.tile * kOwned + first_row, 0};
  const RowStatistics statistics(params.buffers, site);
  RowSums<kDim> dq;

  // Each wait is for the whole block:
  //
  //   wait: V(n)   load K(n)   dP(n)   wait: K(n)   load V(n + 1)   S, dS, dQ (n)
#pragma unroll 1
  while (steps.any()) {
    site.column = steps.column();
    steps.advance(p, work);
    cuda::finish_copies();
    k.load_async(key_rows<float>(p, p.k, sequence, kv_head, site.column));
    const bool works = meets_band<false>(p.band, site);
    Scores gradient = dot_rows<false>(dout, v, works ? p.value_dim : 0);

    cuda::finish_copies();
    if (steps.any()) v.load_async(values(steps.column()));
    if (!works) continue;
    Scores scores = dot_rows<false>(q, k, p.head_dim);
    if (differentiate<false, true>(p, site, key, statistics, scores, gradient))
      dq.add(gradient, k, 0, p.head_dim);
  }
  cuda::wait_for_own_copies();
  dq.store(destination(division, slot, 0, first_row, queries(p.dq).from(first_row, 0)),
           {p.scale, p.scale});
}

}  // namespace

template <int kDim>
void find_ordered_dq(const BackwardParams& params, void* stream) {
  cuda::launch_kernel<dq_kernel<kDim>>({params.division.slots(), kThreads, Tiles<kDim, 2>::kBytes},
                                       stream, params);
  combine_splits(params.problem, params.division, params.problem.dq, {}, stream);
}

template void find_ordered_dq<64>(const BackwardParams&, void*);
template void find_ordered_dq<128>(const BackwardParams&, void*);
template void find_ordered_dq<256>(const BackwardParams&, void*);

}  // namespace fastattn::attention::fp32
