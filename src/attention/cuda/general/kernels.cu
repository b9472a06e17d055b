// Attention for any type, stride and head size, in fp32 arithmetic without tensor cores. Backward
// runs twice, owning queries for dq and then keys for dk and dv, so it needs no atomics.
#include "attention/cuda/common/bias_tiles.cuh"
#include "attention/cuda/common/gradient_passes.h"
#include "attention/cuda/common/prepare.h"
#include "attention/cuda/general/tiles.cuh"
#include "attention/cuda/kernels.h"
#include "attention/dropout_map.h"
#include "attention/row_norm.h"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

using namespace general;
using BiasOwner = BiasTile<kOwned, kStreamed>;

struct Params {
  BackwardProblem problem;
  Schedule schedule;
  GradientBuffers buffers;
};

// A row's softmax over the tiles so far.
struct RunningRow {
  float peak = -kInfinity, total = 0;

  // Takes a score from each lane, and replaces it by its weight. Gives what earlier weights must be
  // multiplied by.
  __device__ float add(float& score) {
    const float top = fmaxf(peak, cuda::lanes_max(score)), shift = top == -kInfinity ? 0 : top;
    const float factor = expf(peak - shift);
    score = expf(score - shift);
    peak = top;
    total = total * factor + cuda::lanes_sum(score);
    return factor;
  }
};

__device__ float sink_of(const ForwardProblem& p, int head) {
  return p.sinks.data != nullptr ? p.sinks[head] : -kInfinity;
}

template <bool kWide>
__global__ void __launch_bounds__(kThreads) forward_kernel(const __grid_constant__ Params params) {
  const ForwardProblem& p = params.problem;
  Work work;
  if (!find_work(params.schedule, blockIdx.x, work)) return;
  const Side queries = queries_of(work.sequence, work.head);
  const Side keys = keys_of(work.sequence, work.head / p.group);
  const PhiloxKey stream = stream_of(p.dropout);
  const Tiles<kWide> tiles(p);
  const int first = work.tile * kOwned + tiles.first_warp_row();
  tiles.load_owned(kScored, p.q, queries, work.tile * kOwned);

  const Sequence* paged = p.pages.entries != nullptr ? &work.sequence : nullptr;
  RunningRow running[kWarpRows];
  typename Tiles<kWide>::RowSums out = {};
  const Range range = key_tiles<kOwned, kStreamed>(p.band, work);
  for (int tile = range.begin; tile < range.end; ++tile) {
    if (!is_present<kOwned, kStreamed>(p, work.head, work.tile, tile)) continue;
    const Streamed k{kScored, p.k, keys, tile * kStreamed, paged};
    const Streamed v{kValued, p.v, keys, tile * kStreamed, paged};
    tiles.stream(k, v);
    RowValues weights;
    tiles.dots(k, weights);
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      Score score = score_at(p, work.sequence, stream, work.head, first + r,
                             tile * kStreamed + lane_index(), weights[r]);
      const float factor = running[r].add(score.value);
      weights[r] = score.value * score.keep;
#pragma unroll
      for (auto& sums : out) sums[r] *= factor;
    }
    tiles.accumulate(v, weights, out);
  }

  RowValues inverse;
#pragma unroll
  for (int r = 0; r < kWarpRows; ++r) {
    const auto [peak, total] = running[r];
    const WithSink row = with_sink(sink_of(p, work.head), peak, logf(total));
    inverse[r] = total == 0 ? 0 : row.share / total;
    if (p.lse.data != nullptr && lane_index() == 0 && first + r < queries.length) {
      *p.lse.row<float>(queries.batch, queries.start + first + r, work.head) = row.lse;
    }
  }
  tiles.store(kValued, p.out, queries, first, out, inverse);
}

__device__ int64_t index_of(const Params& params, Side queries, int query) {
  return params.buffers.index({queries.batch, queries.start, 0, 0, 0}, queries.head, query);
}

// What dq's kernel leaves for the others.
struct Statistics {
  RowNorm norm;
  float delta;
};

__device__ Statistics statistics_at(const Params& params, Side queries, int query) {
  if (query >= queries.length) return {};
  const int64_t index = index_of(params, queries, query);
  return {params.buffers.norms[index], params.buffers.delta[index]};
}

// Replaces the norms of the warp's large rows. The whole block calls it.
template <bool kWide>
__device__ void renormalise_rows(const BackwardProblem& p, const Work& work,
                                 const Tiles<kWide>& tiles, Statistics (&rows)[kWarpRows]) {
  bool any = false;
  for (const Statistics& row : rows) any |= is_large(row.norm.peak, p.dtype);
  if (__syncthreads_or(any ? 1 : 0) == 0) return;

  RunningRow running[kWarpRows];
  const int first = work.tile * kOwned + tiles.first_warp_row();
  const Range range = key_tiles<kOwned, kStreamed>(p.band, work);
  for (int tile = range.begin; tile < range.end; ++tile) {
    if (!is_present<kOwned, kStreamed>(p, work.head, work.tile, tile)) continue;
    const Streamed k{kScored, p.k, keys_of(work.sequence, work.head / p.group), tile * kStreamed};
    tiles.stream(k);
    RowValues products;
    tiles.dots(k, products);
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      Score score = score_at(p, work.sequence, {}, work.head, first + r,
                             tile * kStreamed + lane_index(), products[r]);
      running[r].add(score.value);
    }
  }
  // In a 16-bit type, forward may have run on the tensor cores.
  const float tolerance = p.dtype == FASTATTN_DTYPE_FLOAT32 ? kSameScores : kOtherProducts;
#pragma unroll
  for (int r = 0; r < kWarpRows; ++r) {
    if (const float lse = rows[r].norm.peak; is_large(lse, p.dtype))
      rows[r].norm =
          renormalise(lse, sink_of(p, work.head), running[r].peak, running[r].total, tolerance);
  }
}

// Replaces q.k by the dropped probability, and dout.v by the gradient of the scaled product.
__device__ void differentiate(Score score, const Statistics& row, float& weight, float& gradient) {
  const bool hidden = score.value == -kInfinity;
  const float probability = expf(score.value - row.norm.peak - row.norm.rest);
  weight = hidden ? 0 : probability * score.keep;
  gradient = hidden ? 0 : probability * (gradient * score.keep - row.delta) * score.slope;
}

template <bool kWide>
__global__ void __launch_bounds__(kThreads) dq_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  Work work;
  if (!find_work(params.schedule, blockIdx.x, work)) return;
  const Side queries = queries_of(work.sequence, work.head);
  const Side keys = keys_of(work.sequence, work.head / p.group);
  const PhiloxKey stream = stream_of(p.dropout);
  const Tiles<kWide> tiles(p);
  const int first = work.tile * kOwned + tiles.first_warp_row();
  tiles.load_owned(kScored, p.q, queries, work.tile * kOwned);
  tiles.load_owned(kValued, p.dout, queries, work.tile * kOwned);

  Statistics rows[kWarpRows] = {};
#pragma unroll
  for (int r = 0; r < kWarpRows; ++r) {
    float& delta = rows[r].delta;
    for (int d = lane_index(); d < p.value_dim; d += 32) {
      delta += tiles.element(p.out, queries, first + r, d) *
               tiles.element(p.dout, queries, first + r, d);
    }
    delta = cuda::lanes_sum(delta);
    if (first + r >= queries.length) continue;
    const int token = queries.start + first + r;
    const float lse = *p.lse.row<float>(queries.batch, token, work.head);
    rows[r].norm = plain_norm(lse, sink_of(p, work.head));
    if (p.dlse.data != nullptr && lse != -kInfinity)
      delta -= *p.dlse.row<float>(queries.batch, token, work.head);
  }
  renormalise_rows(p, work, tiles, rows);
#pragma unroll
  for (int r = 0; r < kWarpRows; ++r) {
    if (lane_index() != 0 || first + r >= queries.length) continue;
    const int64_t index = index_of(params, queries, first + r);
    params.buffers.norms[index] = rows[r].norm;
    params.buffers.delta[index] = rows[r].delta;
  }

  typename Tiles<kWide>::RowSums dq = {};
  const Range range = key_tiles<kOwned, kStreamed>(p.band, work);
  for (int tile = range.begin; tile < range.end; ++tile) {
    if (!is_present<kOwned, kStreamed>(p, work.head, work.tile, tile)) continue;
    const Streamed k{kScored, p.k, keys, tile * kStreamed}, v{kValued, p.v, keys, tile * kStreamed};
    tiles.stream(k, v);
    RowValues weights, gradients;
    tiles.dots(k, weights);
    tiles.dots(v, gradients);
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      differentiate(score_at(p, work.sequence, stream, work.head, first + r,
                             tile * kStreamed + lane_index(), weights[r]),
                    rows[r], weights[r], gradients[r]);
    }
    tiles.accumulate(k, gradients, dq);
  }
  tiles.store(kScored, p.dq, queries, first, dq, {p.scale, p.scale, p.scale, p.scale});
}

template <bool kWide>
__global__ void __launch_bounds__(kThreads) dk_dv_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  Work work;
  if (!find_work(params.schedule, blockIdx.x, work)) return;
  const Side keys = keys_of(work.sequence, work.head);
  const PhiloxKey stream = stream_of(p.dropout);
  const Tiles<kWide> tiles(p);
  const int first = work.tile * kOwned + tiles.first_warp_row();
  tiles.load_owned(kScored, p.k, keys, work.tile * kOwned);
  tiles.load_owned(kValued, p.v, keys, work.tile * kOwned);

  typename Tiles<kWide>::RowSums dk = {}, dv = {};
  const Range range = query_tiles<kStreamed, kOwned>(p.band, work);
  for (int head = work.head * p.group; head < (work.head + 1) * p.group; ++head) {
    const Side queries = queries_of(work.sequence, head);
    for (int tile = range.begin; tile < range.end; ++tile) {
      if (!is_present<kStreamed, kOwned>(p, head, tile, work.tile)) continue;
      const int query = tile * kStreamed + lane_index();
      const Statistics row = statistics_at(params, queries, query);
      const Streamed q{kScored, p.q, queries, tile * kStreamed};
      const Streamed dout{kValued, p.dout, queries, tile * kStreamed};
      tiles.stream(q, dout);
      RowValues weights, gradients;
      tiles.dots(q, weights);
      tiles.dots(dout, gradients);
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) {
        differentiate(score_at(p, work.sequence, stream, head, query, first + r, weights[r]), row,
                      weights[r], gradients[r]);
      }
      tiles.accumulate(q, gradients, dk);
      tiles.accumulate(dout, weights, dv);
    }
  }
  tiles.store(kScored, p.dk, keys, first, dk, {p.scale, p.scale, p.scale, p.scale});
  tiles.store(kValued, p.dv, keys, first, dv, {1, 1, 1, 1});
}

template <bool kWide>
__global__ void __launch_bounds__(kThreads) dbias_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  const PhiloxKey stream = stream_of(p.dropout);
  const Tiles<kWide> tiles(p);
  const BiasOwner owner(p);
  RowValues sums = {};
  owner.for_each_source([&](const Sequence& sequence, int head, int first_query, int first_key) {
    const Side queries = queries_of(sequence, head), keys = keys_of(sequence, head / p.group);
    tiles.load_owned(kScored, p.q, queries, first_query);
    tiles.load_owned(kValued, p.dout, queries, first_query);
    const Streamed k{kScored, p.k, keys, first_key}, v{kValued, p.v, keys, first_key};
    tiles.stream(k, v);
    RowValues weights, gradients;
    tiles.dots(k, weights);
    tiles.dots(v, gradients);
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      const int query = first_query + tiles.first_warp_row() + r;
      if (query >= queries.length) continue;
      Score score =
          score_at(p, sequence, stream, head, query, first_key + lane_index(), weights[r]);
      score.slope = 1;  // the bias comes after the cap
      differentiate(score, statistics_at(params, queries, query), weights[r], gradients[r]);
      sums[r] += gradients[r];
    }
    __syncthreads();
  });
  auto& tile = cuda::dynamic_shared<BiasOwner::Sums>();
#pragma unroll
  for (int r = 0; r < kWarpRows; ++r) tile[tiles.first_warp_row() + r][lane_index()] = sums[r];
  owner.store(tile);
}
static_assert(sizeof(BiasOwner::Sums) <= Tiles<false>::shared_bytes(1));

template <auto kNarrowKernel, auto kWideKernel>
void launch_tiles(int64_t blocks, const Params& params, const Launch& launch) {
  const int dim = params.problem.widest_dim();
  if (dim <= kNarrowDim) {
    cuda::launch_kernel<kNarrowKernel>({blocks, kThreads, Tiles<false>::shared_bytes(dim)},
                                       launch.stream, params);
  } else {
    cuda::launch_kernel<kWideKernel>({blocks, kThreads, Tiles<true>::shared_bytes(dim)},
                                     launch.stream, params);
  }
}

struct Scratch {
  TiledSchedule queries, keys;
  GradientBuffers buffers;
};

Scratch make_scratch(const BackwardProblem& p, WorkspaceCutter& cutter) {
  return {schedule_queries(p, cutter, kOwned), schedule_keys(p, cutter, kOwned),
          GradientBuffers::by_query(p, cutter)};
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
  launch_tiles<forward_kernel<false>, forward_kernel<true>>(
      tiles.schedule.tickets, {{problem, {}, {}, {}, {}}, tiles.schedule, {}}, launch);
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
  const Schedule &queries = scratch.queries.schedule, &keys = scratch.keys.schedule;
  launch_tiles<dq_kernel<false>, dq_kernel<true>>(queries.tickets,
                                                  {problem, queries, scratch.buffers}, launch);
  launch_tiles<dk_dv_kernel<false>, dk_dv_kernel<true>>(keys.tickets,
                                                        {problem, keys, scratch.buffers}, launch);
  sum_bias_tiles(problem, scratch.buffers.bias_sums, launch.stream,
                 [&](const BackwardProblem& part) {
                   launch_tiles<dbias_kernel<false>, dbias_kernel<true>>(
                       BiasOwner::count(part), {part, {}, scratch.buffers}, launch);
                 });
  end_sinks_gradient(problem, scratch.buffers, launch.stream);
}

namespace {

__host__ __device__ int64_t element_count(const DropoutMaskProblem& p) {
  return p.keys == 0 || p.queries == 0 ? 0 : p.batch * p.heads * p.queries * p.keys;
}

__global__ void dropout_mask_kernel(const __grid_constant__ DropoutMaskProblem p) {
  const PhiloxKey stream = p.dropout.key();
  for (int64_t index = cuda::grid_thread(); index < element_count(p);
       index += cuda::grid_threads()) {
    const int64_t row = index / p.keys, matrix = row / p.queries;
    const auto key = static_cast<int>(index % p.keys), query = static_cast<int>(row % p.queries);
    const auto head = static_cast<int>(matrix % p.heads),
               batch = static_cast<int>(matrix / p.heads);
    static_cast<uint8_t*>(p.mask.data)[p.mask.offset(batch, head, query, key)] =
        is_kept(p.dropout, stream, batch, head, query, key) ? 1 : 0;
  }
}

}  // namespace

void dropout_mask_general(const DropoutMaskProblem& problem, const Launch& launch) {
  cuda::launch_kernel<dropout_mask_kernel>(cuda::strided_grid(element_count(problem), 256),
                                           launch.stream, problem);
}

}  // namespace fastattn::attention
