// Chains the summaries of a split sequence's segments. A state's rows are independent, so a block
// takes 16 of them through all segments, with a warp for every 16 columns. Both sides of the
// products have two pieces of bfloat16, which has float32's range.
#include "recurrence/cuda/squares.cuh"

namespace fastattn::recurrence {
namespace {

constexpr int kRows = 16;

// The rows as a left operand, for even and odd segments.
template <int kWidth>
using Shared = uint4[2][kWidth / 16][2][32];

// Calls body(i, row, column) for the thread's elements of a Square.
template <class Body>
__device__ __forceinline__ void for_each_element(const Body& body) {
#pragma unroll
  for (int i = 0; i < 8; ++i)
    body(i, cuda::lane_row() + 8 * cuda::half_of(i), cuda::lane_column() + cuda::column_of(i));
}

//   round the transition (n)   load (n + 1)   show own rows   wait: all warps   products (n)
template <int kWidth, bool kBackward>
__device__ __forceinline__ void link(const LinkParams& params, const Work& work, int group) {
  using T = cuda::Bfloat;
  constexpr int kSquares = kWidth / 16;
  auto& shared = cuda::dynamic_shared<Shared<kWidth>>();
  const int warp = thread_index() / 32, lane = cuda::lane_index(), count = work.after + 1;
  const int first_row = group * kRows, first_column = 16 * warp;
  const auto matrix = [&](float* array, int rows, int step) {
    const int place = work.place + (kBackward ? count - 1 - step : step);
    return array + (int64_t{place} * params.division.heads + work.head) * rows * kWidth;
  };
  const auto own_rows = [&](int step) {
    return matrix(kBackward ? params.summaries.gradients : params.summaries.states, params.rows,
                  step) +
           first_row * kWidth + first_column;
  };
  Square fresh, transition[kSquares];  // the second is [own column, summed column]
  const auto fetch = [&](int step) {
    if (step == count - 1) return;
    const float *rows = own_rows(step), *all = matrix(params.summaries.transitions, kWidth, step);
    for_each_element([&](int i, int row, int column) {
      fresh.x[i] = rows[row * kWidth + column];
#pragma unroll
      for (int n = 0; n < kSquares; ++n) {
        const int own = first_column + row, summed = 16 * n + column;
        transition[n].x[i] = kBackward ? all[own * kWidth + summed] : all[summed * kWidth + own];
      }
    });
  };
  fetch(0);

  const StridedMatrix first = state_of(kBackward ? params.dout : params.in, work);
  Square x{};
  for_each_element([&](int i, int row, int column) {
    if (first.data != nullptr && first_row + row < params.values &&
        first_column + column < params.keys)
      x.x[i] = entry(first, first_row + row, first_column + column);
  });
  for (int step = 0;; ++step) {
    float* rows = own_rows(step);
    for_each_element([&](int i, int row, int column) { rows[row * kWidth + column] = x.x[i]; });
    if (step == count - 1) return;
    const FineBlock own = finely_rounded<T>(x);
    FineBlock right[kSquares];
#pragma unroll
    for (int n = 0; n < kSquares; ++n) right[n] = finely_rounded<T>(transition[n]);
    x = fresh;
    fetch(step + 1);
    auto& shown = shared[step % 2];
    shown[warp][0][lane] = words_of(own.high), shown[warp][1][lane] = words_of(own.low);
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kSquares; ++n) {
      add_product<T>(x.x, FineBlock{block_of(shown[n][0][lane]), block_of(shown[n][1][lane])},
                     right[n]);
    }
  }
}

// The blocks of each place and head.
__host__ __device__ int parts_of(const LinkParams& params) {
  return (params.summaries.gradients != nullptr ? 2 : 1) * params.rows / kRows;
}

template <int kWidth>
__global__ void __launch_bounds__(kChunkThreads<kWidth>)
    link_kernel(const __grid_constant__ LinkParams params) {
  const int parts = parts_of(params), groups = params.rows / kRows;
  const int block = static_cast<int>(blockIdx.x), part = block % parts;
  const Work work = find_work(params.division, block / parts);
  if (!work.active || work.before > 0) return;
  if (part < groups) {
    link<kWidth, false>(params, work, part);
  } else {
    link<kWidth, true>(params, work, part - groups);
  }
}

}  // namespace

void link_segments(const LinkParams& params, const Launch& launch) {
  const int64_t blocks = int64_t{params.division.places} * params.division.heads * parts_of(params);
  with_width(params.keys, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    cuda::launch_kernel<link_kernel<kWidth>>(
        {blocks, kChunkThreads<kWidth>, sizeof(Shared<kWidth>)}, launch.stream, params);
  });
}

}  // namespace fastattn::recurrence
