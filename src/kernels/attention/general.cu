// Attention for any type, stride and head size, in fp32 arithmetic without tensor cores. Backward
// runs twice, owning queries for dq and then keys for dk and dv, so it needs no atomics.
#include "kernels/attention/bias_tiles.cuh"
#include "kernels/attention/general_tiles.cuh"
#include "kernels/attention/launch/kernels.h"
#include "kernels/attention/launch/parameter_gradients.h"
#include "kernels/attention/launch/prepare.h"
#include "kernels/attention/sinks.cuh"

namespace fastattn::attention {
namespace {

using namespace general;
using BiasOwner = BiasTile<kOwned, kStreamed>;

struct Params {
  BackwardProblem problem;
  Schedule schedule;
  GradientBuffers buffers;
};

__global__ void __launch_bounds__(kThreads) forward_kernel(const __grid_constant__ Params params) {
  const ForwardProblem& p = params.problem;
  Work work;
  if (!find_work(params.schedule, blockIdx.x, work)) return;
  const Side queries = queries_of(work.sequence, work.head);
  const Side keys = keys_of(work.sequence, work.head / p.group);
  const PhiloxKey stream = stream_of(p.dropout);
  const Tiles tiles(p);
  const int first = work.tile * kOwned + tiles.first_warp_row();
  tiles.load_owned(0, p.q, queries, work.tile * kOwned);

  RowValues peak = {-kInfinity, -kInfinity, -kInfinity, -kInfinity}, total = {};
  RowSums out = {};
  const Range range = key_tiles<kOwned, kStreamed>(p.band, work);
  for (int tile = range.begin; tile < range.end; ++tile) {
    if (!is_present<kOwned, kStreamed>(p, work.head, work.tile, tile)) continue;
    __syncthreads();
    for (int which = 0; which < 2; ++which) {
      const Rows& rows = which == 0 ? p.k : p.v;
      if (p.pages.entries != nullptr) {
        tiles.load_paged(which, rows, work.sequence, keys.head, tile * kStreamed);
      } else {
        tiles.load_streamed(which, rows, keys, tile * kStreamed);
      }
    }
    __syncthreads();
    RowValues weights;
    tiles.dots(0, weights);
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      const Score score = score_at(p, work.sequence, stream, work.head, first + r,
                                   tile * kStreamed + lane_index(), weights[r]);
      const float top = fmaxf(peak[r], cuda::lanes_max(score.value));
      const float shift = top == -kInfinity ? 0 : top;
      const float factor = expf(peak[r] - shift), weight = expf(score.value - shift);
      peak[r] = top;
      total[r] = total[r] * factor + cuda::lanes_sum(weight);
      weights[r] = weight * score.keep;
#pragma unroll
      for (auto& sums : out) sums[r] *= factor;
    }
    tiles.accumulate(1, weights, out);
  }

  RowValues inverse;
#pragma unroll
  for (int r = 0; r < kWarpRows; ++r) {
    const WithSink row = with_sink(p.sinks.data != nullptr ? p.sinks[work.head] : -kInfinity,
                                   peak[r], logf(total[r]));
    inverse[r] = total[r] == 0 ? 0 : row.share / total[r];
    if (p.lse.data != nullptr && lane_index() == 0 && first + r < queries.length) {
      *p.lse.row<float>(queries.batch, queries.start + first + r, work.head) = row.lse;
    }
  }
  tiles.store(p.out, queries, first, out, inverse);
}

__device__ float& delta_at(const Params& params, Side queries, int query) {
  return params.buffers
      .delta[params.buffers.index({queries.batch, queries.start, 0, 0, 0}, queries.head, query)];
}

__device__ float lse_at(const ForwardProblem& p, Side queries, int query) {
  if (query >= queries.length) return 0;
  return *p.lse.row<float>(queries.batch, queries.start + query, queries.head);
}

// Replaces q.k by the dropped probability, and dout.v by the gradient of the scaled product.
__device__ void differentiate(Score score, float lse, float delta, float& weight, float& gradient) {
  const bool hidden = score.value == -kInfinity;
  const float probability = expf(cuda::at_most_zero(score.value - lse));
  weight = hidden ? 0 : probability * score.keep;
  gradient = hidden ? 0 : probability * (gradient * score.keep - delta) * score.slope;
}

__global__ void __launch_bounds__(kThreads) dq_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  Work work;
  if (!find_work(params.schedule, blockIdx.x, work)) return;
  const Side queries = queries_of(work.sequence, work.head);
  const Side keys = keys_of(work.sequence, work.head / p.group);
  const PhiloxKey stream = stream_of(p.dropout);
  const Tiles tiles(p);
  const int first = work.tile * kOwned + tiles.first_warp_row();
  tiles.load_owned(0, p.q, queries, work.tile * kOwned);
  tiles.load_owned(1, p.dout, queries, work.tile * kOwned);

  RowValues lse, delta = {};
#pragma unroll
  for (int r = 0; r < kWarpRows; ++r) {
    for (int d = lane_index(); d < p.head_dim; d += 32) {
      delta[r] += tiles.element(p.out, queries, first + r, d) *
                  tiles.element(p.dout, queries, first + r, d);
    }
    delta[r] = cuda::lanes_sum(delta[r]);
    lse[r] = lse_at(p, queries, first + r);
    if (first + r >= queries.length) continue;
    if (p.dlse.data != nullptr && lse[r] != -kInfinity)
      delta[r] -= *p.dlse.row<float>(queries.batch, queries.start + first + r, work.head);
    if (lane_index() == 0) delta_at(params, queries, first + r) = delta[r];
  }

  RowSums dq = {};
  const Range range = key_tiles<kOwned, kStreamed>(p.band, work);
  for (int tile = range.begin; tile < range.end; ++tile) {
    if (!is_present<kOwned, kStreamed>(p, work.head, work.tile, tile)) continue;
    __syncthreads();
    tiles.load_streamed(0, p.k, keys, tile * kStreamed);
    tiles.load_streamed(1, p.v, keys, tile * kStreamed);
    __syncthreads();
    RowValues weights, gradients;
    tiles.dots(0, weights);
    tiles.dots(1, gradients);
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      differentiate(score_at(p, work.sequence, stream, work.head, first + r,
                             tile * kStreamed + lane_index(), weights[r]),
                    lse[r], delta[r], weights[r], gradients[r]);
    }
    tiles.accumulate(0, gradients, dq);
  }
  tiles.store(p.dq, queries, first, dq, {p.scale, p.scale, p.scale, p.scale});
}

__global__ void __launch_bounds__(kThreads) dk_dv_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  Work work;
  if (!find_work(params.schedule, blockIdx.x, work)) return;
  const Side keys = keys_of(work.sequence, work.head);
  const PhiloxKey stream = stream_of(p.dropout);
  const Tiles tiles(p);
  const int first = work.tile * kOwned + tiles.first_warp_row();
  tiles.load_owned(0, p.k, keys, work.tile * kOwned);
  tiles.load_owned(1, p.v, keys, work.tile * kOwned);

  RowSums dk = {}, dv = {};
  const Range range = query_tiles<kStreamed, kOwned>(p.band, work);
  for (int head = work.head * p.group; head < (work.head + 1) * p.group; ++head) {
    const Side queries = queries_of(work.sequence, head);
    for (int tile = range.begin; tile < range.end; ++tile) {
      if (!is_present<kStreamed, kOwned>(p, head, tile, work.tile)) continue;
      __syncthreads();
      tiles.load_streamed(0, p.q, queries, tile * kStreamed);
      tiles.load_streamed(1, p.dout, queries, tile * kStreamed);
      const int query = tile * kStreamed + lane_index();
      const float lse = lse_at(p, queries, query);
      const float delta = query < queries.length ? delta_at(params, queries, query) : 0;
      __syncthreads();
      RowValues weights, gradients;
      tiles.dots(0, weights);
      tiles.dots(1, gradients);
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) {
        differentiate(score_at(p, work.sequence, stream, head, query, first + r, weights[r]), lse,
                      delta, weights[r], gradients[r]);
      }
      tiles.accumulate(0, gradients, dk);
      tiles.accumulate(1, weights, dv);
    }
  }
  tiles.store(p.dk, keys, first, dk, {p.scale, p.scale, p.scale, p.scale});
  tiles.store(p.dv, keys, first, dv, {1, 1, 1, 1});
}

__global__ void __launch_bounds__(kThreads) dbias_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  const PhiloxKey stream = stream_of(p.dropout);
  const Tiles tiles(p);
  const BiasOwner owner(p);
  RowValues sums = {};
  owner.for_each_source([&](const Sequence& sequence, int head, int first_query, int first_key) {
    const Side queries = queries_of(sequence, head), keys = keys_of(sequence, head / p.group);
    tiles.load_owned(0, p.q, queries, first_query);
    tiles.load_owned(1, p.dout, queries, first_query);
    tiles.load_streamed(0, p.k, keys, first_key);
    tiles.load_streamed(1, p.v, keys, first_key);
    __syncthreads();
    RowValues weights, gradients;
    tiles.dots(0, weights);
    tiles.dots(1, gradients);
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      const int query = first_query + tiles.first_warp_row() + r;
      if (query >= queries.length) continue;
      Score score =
          score_at(p, sequence, stream, head, query, first_key + lane_index(), weights[r]);
      score.slope = 1;  // the bias comes after the cap
      differentiate(score, lse_at(p, queries, query), delta_at(params, queries, query), weights[r],
                    gradients[r]);
      sums[r] += gradients[r];
    }
    __syncthreads();
  });
  auto& tile = cuda::dynamic_shared<BiasOwner::Sums>();
#pragma unroll
  for (int r = 0; r < kWarpRows; ++r) tile[tiles.first_warp_row() + r][lane_index()] = sums[r];
  owner.store(tile);
}
static_assert(sizeof(BiasOwner::Sums) <= shared_bytes(1));

template <auto kKernel>
void launch_tiles(const Params& params, const Launch& launch) {
  cuda::launch_kernel<kKernel>(
      {params.schedule.tickets, kThreads, shared_bytes(params.problem.head_dim)}, launch.stream,
      params);
}

struct Scratch {
  TiledSchedule queries, keys;
  GradientBuffers buffers;
};

Scratch make_scratch(const BackwardProblem& p, WorkspaceCutter& cutter) {
  return {schedule_queries(p, cutter, kOwned), schedule_keys(p, cutter, kOwned),
          GradientBuffers::with_delta_only(p, cutter)};
}

}  // namespace

uint64_t forward_general_workspace(const ForwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  schedule_queries(problem, cutter, kOwned);
  return cutter.bytes();
}

void forward_general(const ForwardProblem& problem, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const TiledSchedule tiles = schedule_queries(problem, cutter, kOwned);
  prepare_forward(problem, {tiles}, launch);
  launch_tiles<forward_kernel>({{problem, {}, {}, {}, {}}, tiles.schedule, {}}, launch);
}

uint64_t backward_general_workspace(const BackwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  make_scratch(problem, cutter);
  return cutter.bytes();
}

void backward_general(const BackwardProblem& problem, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const Scratch scratch = make_scratch(problem, cutter);
  begin_sinks_gradient(problem, scratch.buffers, launch.stream);
  prepare_backward(problem, {scratch.queries, scratch.keys}, launch);
  launch_tiles<dq_kernel>({problem, scratch.queries.schedule, scratch.buffers}, launch);
  launch_tiles<dk_dv_kernel>({problem, scratch.keys.schedule, scratch.buffers}, launch);
  cuda::launch_kernel<dbias_kernel>(
      {BiasOwner::count(problem), kThreads, shared_bytes(problem.head_dim)}, launch.stream,
      Params{problem, {}, scratch.buffers});
  end_sinks_gradient(problem, scratch.buffers, launch.stream);
}

}  // namespace fastattn::attention
