// The passes before and after float32 backward. One instance of each serves every head size.
#include "attention/cuda/common/bias_tiles.cuh"
#include "attention/cuda/fp32/gradient.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention::fp32 {
namespace {

using WideTile = StreamedTile<kNarrowDim>;
using BiasOwner = BiasTile<kOwned, kStreamed>;

struct Params {
  BackwardProblem problem;
  Schedule schedule;
  GradientBuffers buffers;
};

// Of this thread's two rows. The whole warp calls it.
__device__ __forceinline__ void dot_out_dout(const BackwardProblem& p, const Work& work,
                                             int first_row, float (&sums)[2]) {
  const auto owned = [&](const Rows& rows) {
    return GlobalOwned(output_rows<float>(p, rows, work.sequence, work.head, work.tile * kOwned),
                       first_row);
  };
  const GlobalOwned out = owned(p.out), dout = owned(p.dout);
  sums[0] = sums[1] = 0;
  for (int run = 0; run < p.value_dim; run += kRun) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int feature = run + i % 2 * 4;
      const float4 a = out.at(i / 2, feature), b = dout.at(i / 2, feature);
      const float dot = fmaf(a.x, b.x, a.y * b.y) + fmaf(a.z, b.z, a.w * b.w);
      sums[i / 2] = fmaf(dot, out.has(feature) ? 1.0F : 0.0F, sums[i / 2]);
    }
  }
  for (float& sum : sums) sum = cuda::lanes_sum<4>(sum);
}

__device__ __forceinline__ void zero_tile(const GlobalRows& tile) {
  const auto thread = static_cast<int>(threadIdx.x);
  for (int row = thread / 8; row < min(tile.rows, kOwned); row += kThreads / 8) {
    for (int feature = thread % 8 * 4; feature < tile.columns; feature += kRun)
      *reinterpret_cast<float4*>(tile.from(row, feature).data) = {};
  }
}

// Sums the weights of the block's rows again, from the scores that the main kernels will find.
__device__ __forceinline__ RunningSoftmax sum_weights(const BackwardProblem& p, const Work& work,
                                                      int first_row) {
  auto& k = cuda::dynamic_shared<WideTile>();
  const Sequence& sequence = work.sequence;
  const GlobalOwned q(query_rows<float>(p, p.q, sequence, work.head, work.tile * kOwned),
                      first_row);
  RunningSoftmax softmax;
#pragma unroll 1
  for (Steps<false> steps(p, work); steps.any(); steps.advance(p, work)) {
    const Site site{sequence, work.head, work.tile * kOwned + first_row, steps.column()};
    __syncthreads();
    k.load_async(key_rows<float>(p, p.k, sequence, work.head / p.group, site.column));
    cuda::finish_copies();
    if (!meets_band<false>(p.band, site)) continue;
    Scores scores = dot_rows<false>(q, k, p.head_dim);
    float factors[2];
    if (finish_scores<false>(p, site, scores, [](int, float) {})) softmax.add(scores, factors);
  }
  return softmax;
}

__global__ void __launch_bounds__(kThreads, 4)
    statistics_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  Work work;
  if (!find_work(params.schedule, blockIdx.x, work)) return;
  const Sequence& sequence = work.sequence;
  const int first_row = 16 * cuda::warp_index();
  const auto query = [&](int half) {
    return work.tile * kOwned + first_row + lane_row() + 8 * half;
  };
  const auto read = [&](const Rows& rows, int half) {
    return rows.data != nullptr && query(half) < sequence.q_length
               ? *rows.row<float>(sequence.batch, sequence.q_start + query(half), work.head)
               : 0.0F;
  };
  const float lse[2] = {read(p.lse, 0), read(p.lse, 1)};
  const float dlse[2] = {read(p.dlse, 0), read(p.dlse, 1)};
  float dots[2];
  dot_out_dout(p, work, first_row, dots);
  if (!p.deterministic)
    zero_tile(query_rows<float>(p, p.dq, sequence, work.head, work.tile * kOwned));

  RunningSoftmax softmax;
  if (__syncthreads_or(is_large(lse[0], p.dtype) || is_large(lse[1], p.dtype) ? 1 : 0) != 0)
    softmax = sum_weights(p, work, first_row);
  const float sink = sink_of(p, work.head);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto [peak, total] = softmax.row(half);
    if (lane_column() != 0 || query(half) >= sequence.q_length) continue;
    const int64_t index = params.buffers.index(sequence, work.head, query(half));
    params.buffers.norms[index] = is_large(lse[half], p.dtype)
                                      ? renormalise(lse[half], sink, peak, total, kSameScores)
                                      : plain_norm(lse[half], sink);
    params.buffers.delta[index] = dots[half] - (lse[half] == kMinusInfinity ? 0 : dlse[half]);
  }
}

union BiasShared {
  WideTile streamed[2];
  BiasOwner::Sums sums;
};

__global__ void __launch_bounds__(kThreads, 3) bias_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  auto& shared = cuda::dynamic_shared<BiasShared>();
  const BiasOwner owner(p);
  const PhiloxKey key = dropout_key<kAllFeatures>(p.dropout);
  const int first_row = 16 * cuda::warp_index();
  Scores sums{};
  owner.for_each_source([&](const Sequence& sequence, int head, int query, int column) {
    auto& [k, v] = shared.streamed;
    const Site site{sequence, head, query + first_row, column};
    __syncthreads();
    k.load_async(key_rows<float>(p, p.k, sequence, head / p.group, column));
    v.load_async(value_rows<float>(p, p.v, sequence, head / p.group, column));
    const RowStatistics statistics(params.buffers, site);
    cuda::finish_copies();
    if (!meets_band<false>(p.band, site)) return;
    const GlobalOwned dout(output_rows<float>(p, p.dout, sequence, head, query), first_row);
    Scores gradient = dot_rows<false>(dout, v, p.value_dim);
    const GlobalOwned q(query_rows<float>(p, p.q, sequence, head, query), first_row);
    Scores scores = dot_rows<false>(q, k, p.head_dim);
    if (!differentiate<false, false>(p, site, key, statistics, scores, gradient)) return;
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      if (is_within_lengths(site, i)) sums.x[i] += gradient.x[i];
    }
  });
  __syncthreads();
#pragma unroll
  for (int i = 0; i < Scores::kSize; ++i)
    shared.sums[first_row + lane_row() + 8 * half_of(i)][lane_column() + column_of(i)] = sums.x[i];
  owner.store(shared.sums);
}

}  // namespace

void find_statistics(const BackwardProblem& problem, const Schedule& queries,
                     const GradientBuffers& buffers, void* stream) {
  cuda::launch_kernel<statistics_kernel>({queries.tickets, kThreads, sizeof(WideTile)}, stream,
                                         Params{problem, queries, buffers});
}

void bias_gradient(const BackwardProblem& problem, const GradientBuffers& buffers, void* stream) {
  sum_bias_tiles(problem, buffers.bias_sums, stream, [&](const BackwardProblem& part) {
    cuda::launch_kernel<bias_kernel>({BiasOwner::count(part), kThreads, sizeof(BiasShared)}, stream,
                                     Params{part, {}, buffers});
  });
}

}  // namespace fastattn::attention::fp32
