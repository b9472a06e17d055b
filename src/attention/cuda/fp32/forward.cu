// Float32 attention forward. A block owns a tile of queries.
#include "attention/cuda/common/paged_rows.cuh"
#include "attention/cuda/fp32/kernels.h"
#include "attention/cuda/fp32/steps.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention::fp32 {
namespace {

// Blocks on a multiprocessor, which sets their registers.
template <int kDim>
constexpr int kResident = kDim == 64    ? 4
                          : kDim == 128 ? 3
                                        : 2;

struct Params {
  ForwardProblem problem;
  Division division;
};

// Of k, or of v. An FP8 cache is scaled here.
template <bool kValues, int kDim>
__device__ __forceinline__ void load_keys(StreamedTile<kDim>& tile, const ForwardProblem& p,
                                          const Sequence& sequence, int head, int first) {
  const Rows& rows = kValues ? p.v : p.k;
  const int features = kValues ? p.value_dim : p.head_dim;
  if (p.pages.entries == nullptr)
    return tile.load_async(key_rows<float>(p, rows, sequence, head, first).with_columns(features));
  const auto cached = [&]<class T>(T, int row) {
    const CacheRow at = find_cache_row(p.pages, sequence.batch, p.seen_keys(sequence), first + row);
    return cuda::GlobalTile<T>{rows.row<T>(at.page, at.row, head), 0, at.row >= 0 ? 1 : 0,
                               features};
  };
  if (!p.float8_cache) return tile.gather_async([&](int row) { return cached(float{}, row); });
  tile.gather_float8([&](int row) { return cached(uint8_t{}, row); },
                     kValues ? p.value_scale(head) : p.key_scale(head));
}

// Gives the factors of the warp's sums. It writes lse, or a split's weights.
__device__ __forceinline__ void finish_rows(const Params& params, const Site& site,
                                            const RunningSoftmax& softmax, float (&factors)[2]) {
  const auto& [p, division] = params;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const RowWeight weight = softmax.row(half);
    const int query = site.row + lane_row() + 8 * half;
    const bool writes = lane_column() == 0 && query < site.sequence.q_length;
    factors[half] = p.dropout.keep_scale;
    if (division.splits > 1) {
      if (writes) division.weights[int64_t{blockIdx.x} * kOwned + query % kOwned] = weight;
      continue;
    }
    const WithSink row = with_sink(sink_of(p, site.head), weight.peak, logf(weight.total));
    factors[half] *= weight.total == 0 ? 0 : row.share / weight.total;
    if (writes && p.lse.data != nullptr)
      *p.lse.row<float>(site.sequence.batch, site.sequence.q_start + query, site.head) = row.lse;
  }
}

template <int kDim>
__global__ void __launch_bounds__(kThreads, kResident<kDim>)
    forward_kernel(const __grid_constant__ Params params) {
  const ForwardProblem& p = params.problem;
  const Division& division = params.division;
  const auto slot = static_cast<int>(blockIdx.x);
  Work work;
  if (!find_work(division.schedule, slot / division.splits, work)) return;
  const Sequence& sequence = work.sequence;
  const int kv_head = work.head / p.group, first_row = first_warp_row(p);
  auto& tiles = cuda::dynamic_shared<Tiles<kDim, 1>>();
  auto& [k, v] = tiles.streamed;

  const auto q =
      tiles.own(0, query_rows<float>(p, p.q, sequence, work.head, work.tile * kOwned), first_row);
  Steps<false> steps(p, work, slot % division.splits, division.splits);
  if (steps.any()) load_keys<false>(k, p, sequence, kv_head, steps.column());
  const PhiloxKey key = dropout_key<kAllFeatures>(p.dropout);
  Site site{sequence, work.head, work.tile * kOwned + first_row, 0};
  RunningSoftmax softmax;
  RowSums<kDim> out;

  // Each wait is for the whole block:
  //
  //   wait: K(n)   load V(n)   Q.Kt(n)   wait: V(n)   load K(n + 1)   softmax(n)   P.V(n)
#pragma unroll 1
  while (steps.any()) {
    site.column = steps.column();
    steps.advance(p, work);
    cuda::finish_copies();
    load_keys<true>(v, p, sequence, kv_head, site.column);
    const bool works = meets_band<false>(p.band, site);
    Scores scores = dot_rows<false>(q, k, works ? p.head_dim : 0);

    cuda::finish_copies();
    if (steps.any()) load_keys<false>(k, p, sequence, kv_head, steps.column());
    if (!works || !finish_scores<false, kAllFeatures | kDrafts>(p, site, scores, [](int, float) {}))
      continue;
    float factors[2];
    softmax.add(scores, factors);
    if (p.dropout.enabled) KeepBits<kDropout, false, kStreamed>(p.dropout, key, site).drop(scores);
    out.scale_rows(factors);
    out.add(scores, v, 0, p.value_dim);
  }
  cuda::wait_for_own_copies();

  float factors[2];
  finish_rows(params, site, softmax, factors);
  out.store(destination(division, slot, 0, first_row,
                        output_rows<float>(p, p.out, sequence, work.head, site.row)),
            factors);
}

}  // namespace

template <int kDim>
uint64_t Forward<kDim>::workspace_size(const ForwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  divide(problem, Result::kOut, kResident<kDim>, cutter);
  return cutter.bytes();
}

template <int kDim>
void Forward<kDim>::launch(const ForwardProblem& problem, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const auto [tiles, division] = divide(problem, Result::kOut, kResident<kDim>, cutter);
  prepare_forward(problem, {tiles}, launch);
  cuda::launch_kernel<forward_kernel<kDim>>({division.slots(), kThreads, Tiles<kDim, 1>::kBytes},
                                            launch.stream, Params{problem, division});
  combine_splits(problem, division, problem.out, {}, launch.stream);
}

template struct Forward<64>;
template struct Forward<128>;
template struct Forward<256>;

}  // namespace fastattn::attention::fp32
