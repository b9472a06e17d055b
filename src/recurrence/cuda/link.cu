// Chains the summaries of a split sequence's segments, in float32. A state's rows are independent,
// so a block takes a few of them through all segments.
#include "cuda/ptx/shared_memory.cuh"
#include "recurrence/cuda/passes.h"
#include "recurrence/cuda/work.cuh"

namespace fastattn::recurrence {
namespace {

constexpr int kRows = 16, kRowGroups = kWidth / kRows, kThreads = kRows * 16, kStages = 4;
constexpr int kPitch = kWidth + 4;  // keeps 16-byte reads down a column free of conflicts

struct Shared {
  alignas(16) float transitions[kStages][kWidth][kPitch];
  alignas(16) float rows[kRows][kPitch];
};

// A thread holds four columns of one row: neighbours forward, and 16 apart backward, where the
// transition is read transposed.
template <bool kBackward>
__device__ __forceinline__ void link(const ChunkedParams& params, const Work& work, int group) {
  auto& shared = cuda::dynamic_shared<Shared>();
  const BackwardProblem& problem = params.problem;
  const int own_row = thread_index() / 16, row = group * kRows + own_row,
            lane = thread_index() % 16;
  const int count = work.after + 1;
  const auto column = [&](int j) { return kBackward ? lane + 16 * j : 4 * lane + j; };
  const auto matrix = [&](float* array, int step) {
    const int place = work.place + (kBackward ? count - 1 - step : step);
    return array + (int64_t{place} * problem.heads + work.head) * kWidth * kWidth;
  };
  const auto fetch = [&](int step) {
    for (int r = own_row; r < kWidth && step < count - 1; r += kRows) {
      cuda::copy_async<16>(cuda::shared_address(&shared.transitions[step % kStages][r][4 * lane]),
                           matrix(params.summaries.transitions, step) + r * kWidth + 4 * lane,
                           true);
    }
    cuda::commit_copies();
  };
  for (int step = 0; step < kStages - 1; ++step) fetch(step);

  const StridedMatrix first = state_of(kBackward ? problem.dout : problem.in, work);
  float x[4]{};
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    if (first.data != nullptr && row < problem.size && column(j) < problem.size)
      x[j] = entry(first, row, column(j));
  }
  for (int step = 0;; ++step) {
    float* own = matrix(kBackward ? params.summaries.gradients : params.summaries.states, step);
    float fresh[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      fresh[j] = own[row * kWidth + column(j)];
      own[row * kWidth + column(j)] = shared.rows[own_row][column(j)] = x[j];
      x[j] = 0;
    }
    if (step == count - 1) return;
    cuda::finish_copy_groups<kStages - 2>();
    fetch(step + kStages - 1);
    const auto& transition = shared.transitions[step % kStages];
#pragma unroll
    for (int k = 0; k < kWidth; ++k) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        x[j] = fmaf(shared.rows[own_row][k],
                    kBackward ? transition[column(j)][k] : transition[k][column(j)], x[j]);
      }
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) x[j] += fresh[j];
    __syncwarp();
  }
}

__global__ void __launch_bounds__(kThreads)
    link_kernel(const __grid_constant__ ChunkedParams params) {
  const int parts = params.summaries.gradients != nullptr ? 2 * kRowGroups : kRowGroups;
  const int block = static_cast<int>(blockIdx.x), part = block % parts;
  const Work work = find_work(params.division, block / parts);
  if (!work.active || work.before > 0) return;
  if (part < kRowGroups) {
    link<false>(params, work, part);
  } else {
    link<true>(params, work, part - kRowGroups);
  }
}

}  // namespace

void link_segments(const ChunkedParams& params, const Launch& launch) {
  const int parts = params.summaries.gradients != nullptr ? 2 * kRowGroups : kRowGroups;
  const int64_t blocks = int64_t{params.division.places} * params.division.heads * parts;
  cuda::launch_kernel<link_kernel>({blocks, kThreads, sizeof(Shared)}, launch.stream, params);
}

}  // namespace fastattn::recurrence
