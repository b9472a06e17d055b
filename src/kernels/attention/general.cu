// Attention for any type, stride and head size, in fp32 arithmetic without tensor cores.
//
// A block owns 16 rows, four to a warp, and streams tiles of 32 from the other side. A lane is one
// streamed row while it takes dot products, and a few features while it sums. Backward runs twice,
// owning queries for dq and then keys for dk and dv, so it needs no atomics.
#include "cuda/launch.cuh"
#include "cuda/numeric.cuh"
#include "cuda/shared_memory.cuh"
#include "cuda/warp.cuh"
#include "kernels/attention/dropout_map.h"
#include "kernels/attention/launch/kernels.h"
#include "kernels/attention/launch/prepare.h"

namespace fastattn::attention {
namespace {

using cuda::kInfinity;
using cuda::lane_index;

constexpr int kWarps = 4, kThreads = 32 * kWarps;
constexpr int kWarpRows = 4, kOwned = kWarps * kWarpRows, kStreamed = 32;
constexpr int kLaneFeatures = kMaxHeadDim / 32;

using RowValues = float[kWarpRows];
using RowSums = float[kLaneFeatures][kWarpRows];

struct Params {
  BackwardProblem problem;
  Schedule schedule;
  float* delta;  // dot(dout, out) for each query: [B][H][extent], with B = 1 if ragged
};

// Two owned and two streamed tiles, and each warp's weights. The odd pitch avoids bank conflicts.
__host__ __device__ constexpr int pitch(int head_dim) { return head_dim | 1; }
constexpr int shared_bytes(int head_dim) {
  return (2 * (kOwned + kStreamed) * pitch(head_dim) + kOwned * kStreamed) * sizeof(float);
}
static_assert(shared_bytes(kMaxHeadDim) <= cuda::kPortableSharedBytes);

// One side of a sequence, for one head.
struct Side {
  int batch, head, start, length;
};

__device__ Side queries_of(const Sequence& s, int head) {
  return {s.batch, head, s.q_start, s.q_length};
}
__device__ Side keys_of(const Sequence& s, int head) {
  return {s.batch, head, s.k_start, s.k_length};
}

class Tiles {
 public:
  __device__ explicit Tiles(const ForwardProblem& problem)
      : p_(problem), pitch_(pitch(problem.head_dim)), warp_(cuda::warp_index()) {}

  [[nodiscard]] __device__ int first_warp_row() const { return warp_ * kWarpRows; }

  // `which` is 0 or 1. The caller synchronises the block.
  __device__ void load_owned(int which, const Rows& rows, Side side, int first) const {
    load(owned(which), kOwned, rows, side, first);
  }
  __device__ void load_streamed(int which, const Rows& rows, Side side, int first) const {
    load(streamed(which), kStreamed, rows, side, first);
  }

  // Of the warp's owned rows with this lane's streamed row.
  __device__ void dots(int which, RowValues& result) const {
    const float* own = owned(which) + first_warp_row() * pitch_;
    const float* other = streamed(which) + lane_index() * pitch_;
    for (float& sum : result) sum = 0;
    for (int d = 0; d < p_.head_dim; ++d) {
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r)
        result[r] = fmaf(own[r * pitch_ + d], other[d], result[r]);
    }
  }

  // Adds the streamed rows, each weighted by its lane's values. A tile is summed on its own first,
  // which keeps long sums accurate.
  __device__ void accumulate(int which, const RowValues& weights, RowSums& sums) const {
    float4* shared_weights = &cuda::dynamic_shared<float4>() + warp_ * kStreamed;
    __syncwarp();
    shared_weights[lane_index()] = {weights[0], weights[1], weights[2], weights[3]};
    __syncwarp();
#pragma unroll
    for (int f = 0; f < kLaneFeatures; ++f) {
      const int feature = 32 * f + lane_index();
      if (feature >= p_.head_dim) continue;
      RowValues partial = {};
#pragma unroll 4
      for (int j = 0; j < kStreamed; ++j) {
        const float4 w = shared_weights[j];
        const float x = streamed(which)[j * pitch_ + feature];
        partial[0] += w.x * x;
        partial[1] += w.y * x;
        partial[2] += w.z * x;
        partial[3] += w.w * x;
      }
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) sums[f][r] += partial[r];
    }
  }

  // The warp's rows start at `first`.
  __device__ void store(const Rows& rows, Side side, int first, const RowSums& sums,
                        const RowValues& factors) const {
#pragma unroll
    for (int f = 0; f < kLaneFeatures; ++f) {
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) {
        const int feature = 32 * f + lane_index();
        if (feature >= p_.head_dim || first + r >= side.length) continue;
        cuda::store_float(rows.data, p_.dtype, offset(rows, side, first + r, feature),
                          sums[f][r] * factors[r]);
      }
    }
  }

  [[nodiscard]] __device__ float element(const Rows& rows, Side side, int row, int feature) const {
    if (row >= side.length) return 0;
    return cuda::load_float(rows.data, p_.dtype, offset(rows, side, row, feature));
  }

 private:
  static __device__ int64_t offset(const Rows& rows, Side side, int row, int feature) {
    return rows.offset(side.batch, side.start + row, side.head) + feature * rows.feature_stride;
  }
  [[nodiscard]] __device__ float* owned(int which) const {
    return &cuda::dynamic_shared<float>() + kOwned * kStreamed + which * kOwned * pitch_;
  }
  [[nodiscard]] __device__ float* streamed(int which) const {
    return owned(2) + which * kStreamed * pitch_;
  }
  __device__ void load(float* tile, int count, const Rows& rows, Side side, int first) const {
    for (int d = lane_index(); d < p_.head_dim; d += 32) {
#pragma unroll 4
      for (int r = warp_; r < count; r += kWarps) {
        tile[r * pitch_ + d] = element(rows, side, first + r, d);
      }
    }
  }

  const ForwardProblem& p_;
  int pitch_, warp_;
};

struct Score {
  float value;  // -inf if hidden
  float slope;  // of the value against the scaled product
  float keep;   // dropout's factor
};

__device__ __noinline__ Score score_at(const ForwardProblem& p, Sequence sequence, PhiloxKey stream,
                                       int head, int query, int key, float product) {
  constexpr Score kHidden{-kInfinity, 0, 0};
  const Range seen = p.band.keys(sequence, query, query);
  if (query >= sequence.q_length || key < seen.begin || key >= seen.end) return kHidden;
  if (p.key_mask.data != nullptr &&
      *p.key_mask.row<uint8_t>(sequence.batch, sequence.k_start + key, 0) == 0) {
    return kHidden;
  }
  if (p.sparsity.layout.words != nullptr &&
      (p.sparsity.visible_keys(head, query, key / 8 * 8) >> key % 8 & 1) == 0)
    return kHidden;
  Score score{product * p.scale, 1, p.dropout.keep_scale};
  if (p.softcap > 0) {
    const float capped = tanhf(score.value / p.softcap);
    score.value = capped * p.softcap;
    score.slope = fmaf(-capped, capped, 1);
  }
  if (p.bias.data != nullptr) {
    const float bias = cuda::load_float(p.bias.data, p.bias.dtype,
                                        p.bias.offset(sequence.batch, head, query, key));
    if (bias <= kHiddenBias) return kHidden;
    score.value += bias;
  }
  if (p.dropout.enabled && !is_kept(p.dropout, stream, sequence.batch, head, query, key)) {
    score.keep = 0;
  }
  return score;
}

template <int kQueries, int kKeys>
__device__ bool is_present(const ForwardProblem& p, int head, int query_tile, int key_tile) {
  return p.sparsity.layout.meets(head, {query_tile * kQueries, (query_tile + 1) * kQueries},
                                 {key_tile * kKeys, (key_tile + 1) * kKeys});
}

__device__ PhiloxKey stream_of(const Dropout& dropout) {
  return dropout.enabled ? dropout.key() : PhiloxKey{};
}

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
    tiles.load_streamed(0, p.k, keys, tile * kStreamed);
    tiles.load_streamed(1, p.v, keys, tile * kStreamed);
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
    inverse[r] = total[r] == 0 ? 0 : 1 / total[r];
    if (p.lse.data != nullptr && lane_index() == 0 && first + r < queries.length) {
      *p.lse.row<float>(queries.batch, queries.start + first + r, work.head) =
          peak[r] + logf(total[r]);
    }
  }
  tiles.store(p.out, queries, first, out, inverse);
}

__device__ float& delta_at(const Params& params, Side queries, int query) {
  const ForwardProblem& p = params.problem;
  const int64_t batch = p.queries.ragged ? 0 : queries.batch;
  return params.delta[(batch * p.heads + queries.head) * p.queries.extent + queries.start + query];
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
    if (lane_index() == 0 && first + r < queries.length) {
      delta_at(params, queries, first + r) = delta[r];
    }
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

template <auto kKernel>
void launch_tiles(const Params& params, const Launch& launch) {
  cuda::launch_kernel<kKernel>(
      {params.schedule.tickets, kThreads, shared_bytes(params.problem.head_dim)}, launch.stream,
      params);
}

struct Scratch {
  TiledSchedule queries, keys;
  float* delta;
};

Scratch make_scratch(const BackwardProblem& p, WorkspaceCutter& cutter) {
  return {schedule_queries(p, cutter, kOwned), schedule_keys(p, cutter, kOwned),
          cutter.take<float>(p.queries.total_rows(p.batch) * p.heads)};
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
  launch_tiles<forward_kernel>({{problem, {}, {}, {}, {}}, tiles.schedule, nullptr}, launch);
}

uint64_t backward_general_workspace(const BackwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  make_scratch(problem, cutter);
  return cutter.bytes();
}

void backward_general(const BackwardProblem& problem, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const Scratch scratch = make_scratch(problem, cutter);
  prepare_backward(problem, {scratch.queries, scratch.keys}, launch);
  launch_tiles<dq_kernel>({problem, scratch.queries.schedule, scratch.delta}, launch);
  launch_tiles<dk_dv_kernel>({problem, scratch.keys.schedule, scratch.delta}, launch);
}

}  // namespace fastattn::attention
