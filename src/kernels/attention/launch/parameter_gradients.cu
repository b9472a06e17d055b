#include "cuda/launch.cuh"
#include "cuda/mma.cuh"
#include "kernels/attention/bias_tiles.cuh"
#include "kernels/attention/keep_bits.cuh"
#include "kernels/attention/launch/parameter_gradients.h"
#include "kernels/row_access.cuh"

namespace fastattn::attention {
namespace {

constexpr int kSide = 64, kBiasThreads = 128, kSinkThreads = 1024;
using Owner = BiasTile<kSide, kSide>;

struct Params {
  BackwardProblem problem;
  GradientBuffers buffers;
};

union BiasShared {
  cuda::Tile<kSide, 64> operands[2][2];  // q and k, dout and v
  Owner::Sums sums;
};

// q . k^T and dout . v^T for the tile from `query` and site.column.
template <class T>
__device__ __forceinline__ void multiply(const BackwardProblem& p, const Site& site, int query,
                                         Fragment<kSide> (&products)[2][1]) {
  auto& operands = cuda::dynamic_shared<BiasShared>().operands;
#pragma unroll 1
  for (int feature = 0; feature < p.head_dim; feature += 64) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      cuda::load_tile_async<kBiasThreads>(
          operands[i][0],
          query_rows<T>(p, i == 0 ? p.q : p.dout, site.sequence, site.head, query, feature));
      cuda::load_tile_async<kBiasThreads>(
          operands[i][1], key_rows<T>(p, i == 0 ? p.k : p.v, site.sequence, site.head / p.group,
                                      site.column, feature));
    }
    cuda::finish_copies();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto left = [&](int, int at) {
        return cuda::load_left<cuda::Sum::kAlongRows>(operands[i][0], site.row - query, at);
      };
      cuda::multiply_add<T, cuda::Sum::kAlongRows>(products[i], left, operands[i][1]);
    }
    __syncthreads();
  }
}

template <class T>
__global__ void __launch_bounds__(kBiasThreads, 2)
    bias_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  const Owner owner(p);
  const PhiloxKey stream = dropout_key<Variant::kFull>(p.dropout);
  const int row = 16 * cuda::warp_index();
  Fragment<kSide> sums{};
  owner.for_each_source([&](const Sequence& sequence, int head, int query, int key) {
    const Site site{sequence, head, query + row, key};
    float lse[2], delta[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = site.row + lane_row() + 8 * half;
      const int64_t index = params.buffers.index(sequence, head, own);
      lse[half] = own < sequence.q_length ? params.buffers.lse[index] : cuda::kInfinity;
      delta[half] = own < sequence.q_length ? params.buffers.delta[index] : 0;
    }
    Fragment<kSide> products[2][1] = {};
    multiply<T>(p, site, query, products);
    mask_scores<T, Variant::kFull, false>(
        p, site, Range{0, 0}, products[0][0], [](int, float) {}, NoStagedBias{});
    const KeepBits<Variant::kFull, false, kSide> keep(p.dropout, stream, site);
#pragma unroll
    for (int i = 0; i < kSide / 2; ++i) {
      const float weight = cuda::fast_exp2(
          cuda::at_most_zero(fmaf(products[0][0].x[i], cuda::kLog2E, -lse[half_of(i)])));
      sums.x[i] += weight * ((keep.at(i) ? products[1][0].x[i] * p.dropout.keep_scale : 0.0F) -
                             delta[half_of(i)]);
    }
  });
  Owner::Sums& tile = cuda::dynamic_shared<BiasShared>().sums;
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
    const float delta = buffers.delta[head * buffers.rows + row];
    const float lse = *p.lse.row<float>(row / p.queries.extent, row % p.queries.extent, head);
    if (delta != 0) sum -= expf(cuda::at_most_zero(sink - lse)) * delta;
  }
  sum = Team(kSinkThreads).sum(sum);
  if (threadIdx.x == 0) p.dsinks[head] = sum;
}

}  // namespace

void bias_gradient_mma(const BackwardProblem& problem, const GradientBuffers& buffers,
                       void* stream) {
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    cuda::launch_kernel<bias_kernel<T>>({Owner::count(problem), kBiasThreads, sizeof(BiasShared)},
                                        stream, Params{problem, buffers});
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
