// Chains the summaries of a split sequence's segments, in float32. A state's rows are independent,
// so a block takes a few of them through all segments.
#include "cuda/ptx/shared_memory.cuh"
#include "recurrence/cuda/passes.h"
#include "recurrence/cuda/work.cuh"

namespace fastattn::recurrence {
namespace {

constexpr int kRows = 16, kThreads = kRows * 16;

template <int kWidth>
struct Shared {
  static constexpr int kStages = kWidth == kNarrow ? 4 : 1;
  static constexpr int kPitch = kWidth + 4;  // keeps 16-byte reads down a column free of conflicts

  alignas(16) float transitions[kStages][kWidth][kPitch];
  alignas(16) float rows[kRows][kPitch];
};

// A thread holds a sixteenth of one row: columns in fours forward, and 16 apart backward, where the
// transition is read transposed.
template <int kWidth, bool kBackward>
__device__ __forceinline__ void link(const LinkParams& params, const Work& work, int group) {
  auto& shared = cuda::dynamic_shared<Shared<kWidth>>();
  constexpr int kStages = Shared<kWidth>::kStages, kColumns = kWidth / 16;
  const int own_row = thread_index() / 16, row = group * kRows + own_row,
            lane = thread_index() % 16;
  const int count = work.after + 1;
  const auto column = [&](int j) {
    return kBackward ? lane + 16 * j : j / 4 * 64 + 4 * lane + j % 4;
  };
  const auto matrix = [&](float* array, int rows, int step) {
    const int place = work.place + (kBackward ? count - 1 - step : step);
    return array + (int64_t{place} * params.division.heads + work.head) * rows * kWidth;
  };
  const auto fetch = [&](int step) {
    for (int r = own_row; r < kWidth && step < count - 1; r += kRows) {
      for (int c = 0; c < kWidth; c += 64) {
        cuda::copy_async<16>(
            cuda::shared_address(&shared.transitions[step % kStages][r][c + 4 * lane]),
            matrix(params.summaries.transitions, kWidth, step) + r * kWidth + c + 4 * lane, true);
      }
    }
    cuda::commit_copies();
  };
  for (int step = 0; step < kStages - 1; ++step) fetch(step);

  const StridedMatrix first = state_of(kBackward ? params.dout : params.in, work);
  float x[kColumns]{};
#pragma unroll
  for (int j = 0; j < kColumns; ++j) {
    if (first.data != nullptr && row < params.values && column(j) < params.keys)
      x[j] = entry(first, row, column(j));
  }
  for (int step = 0;; ++step) {
    float* own =
        matrix(kBackward ? params.summaries.gradients : params.summaries.states, params.rows, step);
    float fresh[kColumns];
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      fresh[j] = own[row * kWidth + column(j)];
      own[row * kWidth + column(j)] = shared.rows[own_row][column(j)] = x[j];
      x[j] = 0;
    }
    if (step == count - 1) return;
    cuda::finish_copy_groups<std::max(kStages - 2, 0)>();
    fetch(step + kStages - 1);
    if (kStages == 1) cuda::finish_copies();
    const auto& transition = shared.transitions[step % kStages];
#pragma unroll 64
    for (int k = 0; k < kWidth; ++k) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        x[j] = fmaf(shared.rows[own_row][k],
                    kBackward ? transition[column(j)][k] : transition[k][column(j)], x[j]);
      }
    }
#pragma unroll
    for (int j = 0; j < kColumns; ++j) x[j] += fresh[j];
    __syncwarp();
  }
}

// The blocks of each place and head.
__host__ __device__ int parts_of(const LinkParams& params) {
  return (params.summaries.gradients != nullptr ? 2 : 1) * params.rows / kRows;
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads) link_kernel(const __grid_constant__ LinkParams params) {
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
    cuda::launch_kernel<link_kernel<kWidth>>({blocks, kThreads, sizeof(Shared<kWidth>)},
                                             launch.stream, params);
  });
}

}  // namespace fastattn::recurrence
