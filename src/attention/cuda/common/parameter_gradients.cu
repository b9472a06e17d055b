#include "attention/cuda/common/bias_tiles.cuh"
#include "attention/cuda/common/gradient_passes.h"
#include "attention/cuda/common/keep_bits.cuh"
#include "attention/cuda/common/tile_products.cuh"
#include "cuda/runtime/launch.cuh"
#include "shared/row_access.cuh"

namespace fastattn::attention {
namespace {

constexpr int kSide = kProductSide, kBiasThreads = kProductThreads, kSinkThreads = 1024;
using Owner = BiasTile<kSide, kSide>;

struct Params {
  BackwardProblem problem;
  GradientBuffers buffers;
};

template <class T>
union BiasShared {
  ProductTiles<T, 2> operands;
  Owner::Sums sums;
};

template <class T>
__global__ void __launch_bounds__(kBiasThreads, 2)
    bias_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  const Owner owner(p);
  const PhiloxKey stream = dropout_key<kAllFeatures>(p.dropout);
  const int row = 16 * cuda::warp_index();
  Fragment<kSide> sums{};
  owner.for_each_source([&](const Sequence& sequence, int head, int query, int key) {
    const Site site{sequence, head, query + row, key};
    float peak[2] = {}, lse[2], delta[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = site.row + lane_row() + 8 * half;
      const int64_t index = params.buffers.index(sequence, head, own);
      lse[half] = own < sequence.q_length ? params.buffers.lse[index] : cuda::kInfinity;
      delta[half] = own < sequence.q_length ? params.buffers.delta[index] : 0;
      if (__float_as_int(lse[half]) == kLargeRowMark) {
        const RowNorm norm = params.buffers.norms[index];
        peak[half] = norm.peak, lse[half] = norm.rest * cuda::kLog2E;
      }
      lse[half] += static_cast<float>(params.buffers.gain(p, sequence, head));
    }
    Fragment<kSide> products[2][1] = {};
    multiply_tiles<T, 2>(p, site, query, {{p.q, p.k, p.head_dim}, {p.dout, p.v, p.value_dim}},
                         cuda::dynamic_shared<BiasShared<T>>().operands, products);
    mask_scores<T, kAllFeatures, false>(
        p, site, Range{0, 0}, products[0][0], [](int, float) {}, NoStagedBias{});
    const KeepBits<kAllFeatures, false, kSide> keep(p.dropout, stream, site);
#pragma unroll
    for (int i = 0; i < kSide / 2; ++i) {
      if (!is_within_lengths(site, i)) continue;
      const float weight = cuda::fast_exp2(
          fmaf(__fsub_rn(products[0][0].x[i], peak[half_of(i)]), cuda::kLog2E, -lse[half_of(i)]));
      sums.x[i] += weight * ((keep.at(i) ? products[1][0].x[i] * p.dropout.keep_scale : 0.0F) -
                             delta[half_of(i)]);
    }
  });
  Owner::Sums& tile = cuda::dynamic_shared<BiasShared<T>>().sums;
#pragma unroll
  for (int i = 0; i < kSide / 2; ++i)
    tile[row + lane_row() + 8 * half_of(i)][lane_column() + column_of(i)] = sums.x[i];
  owner.store(tile);
}

// A block takes a head.
__global__ void __launch_bounds__(kSinkThreads)
    sinks_kernel(const __grid_constant__ Params params) {
  const auto& [p, buffers] = params;
  const auto head = static_cast<int>(blockIdx.x);
  const float sink = p.sinks[head];
  float sum = 0;
  for (auto row = static_cast<int>(threadIdx.x); row < buffers.rows && sink != -cuda::kInfinity;
       row += kSinkThreads) {
    const int64_t index = head * buffers.rows + row;
    const float delta = buffers.delta[index];
    const float lse = *p.lse.row<float>(row / p.queries.extent, row % p.queries.extent, head);
    if (delta == 0) continue;
    sum -=
        (is_large(lse, p.dtype) ? buffers.norms[index] : plain_norm(lse, sink)).sink_weight * delta;
  }
  sum = Team(kSinkThreads).sum(sum);
  if (threadIdx.x == 0) p.dsinks[head] = sum;
}

}  // namespace

void bias_gradient_mma(const BackwardProblem& problem, const GradientBuffers& buffers,
                       void* stream) {
  sum_bias_tiles(problem, buffers.bias_sums, stream, [&](const BackwardProblem& part) {
    cuda::with_16_bit_type(part.dtype, [&]<class T>(T) {
      cuda::launch_kernel<bias_kernel<T>>({Owner::count(part), kBiasThreads, sizeof(BiasShared<T>)},
                                          stream, Params{part, buffers});
    });
  });
}

void begin_sinks_gradient(const BackwardProblem& problem, const GradientBuffers& buffers,
                          void* stream) {
  if (problem.dsinks.data != nullptr)
    cuda::clear(buffers.delta, buffers.rows * problem.heads, stream);
}

void end_sinks_gradient(const BackwardProblem& problem, const GradientBuffers& buffers,
                        void* stream) {
  if (problem.dsinks.data != nullptr)
    cuda::launch_kernel<sinks_kernel>({problem.heads, kSinkThreads}, stream,
                                      Params{problem, buffers});
}

}  // namespace fastattn::attention
