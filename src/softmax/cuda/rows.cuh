// Hands the rows of a dense or ragged call to teams of threads.
#pragma once

#include <algorithm>
#include <span>

#include "core/workspace.h"
#include "cuda/runtime/launch.cuh"
#include "shared/prepare.h"
#include "shared/row_softmax.cuh"
#include "softmax/kernels.h"

namespace fastattn::softmax {

inline constexpr int kThreads = 256, kLargestTeam = 512;

// A ragged block takes the rows that start in its stretch of the buffer, which balances the bytes.
inline constexpr int kStretch = 16384;

__device__ __forceinline__ float softmax_weight(float score, float peak) {
  return cuda::fast_exp2((score - (peak == -cuda::kInfinity ? 0.0F : peak)) * cuda::kLog2E);
}

// A dense row's position on each leading axis, after reverse_axes().
class DenseRow {
 public:
  __device__ __forceinline__ DenseRow(const RowSpace& space, int64_t row)
      : exists(row < space.rows),
        length(space.length),
        flat_index(row * space.length),
        queries(space.extents[0]),
        axes_(space.axes) {
#pragma unroll
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      index_[axis] = row;
      if (axis + 1 >= axes_) break;
      row /= space.extents[axis];
      index_[axis] -= row * space.extents[axis];
    }
    query = index_[0];
  }

  template <class T>
  [[nodiscard]] __device__ __forceinline__ RowView<T> view(const RowTensor& tensor) const {
    if (tensor.data == nullptr) return {nullptr, tensor.step};
    T* data = static_cast<T*>(tensor.data);
#pragma unroll
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      data += index_[axis] * tensor.strides[axis];
      if (axis + 1 >= axes_) break;
    }
    return {data, tensor.step};
  }
  template <class T>
  [[nodiscard]] __device__ __forceinline__ RowView<T> key_view(const RowTensor& tensor) const {
    return view<T>(tensor);
  }

  bool exists;
  int length;
  int64_t flat_index, query = 0, queries;  // the last two only under a causal mask

 private:
  int axes_;
  int64_t index_[kMaxAxes] = {};  // innermost first
};

struct RaggedRow {
  bool exists;
  int length;
  int64_t flat_index, query, queries;
  int first_key;

  template <class T>
  [[nodiscard]] __device__ __forceinline__ RowView<T> view(const RowTensor& tensor) const {
    return from<T>(tensor, flat_index);
  }
  template <class T>
  [[nodiscard]] __device__ __forceinline__ RowView<T> key_view(const RowTensor& tensor) const {
    return from<T>(tensor, first_key);
  }
  template <class T>
  static __device__ __forceinline__ RowView<T> from(const RowTensor& tensor, int64_t index) {
    if (tensor.data == nullptr) return {nullptr, tensor.step};
    return {static_cast<T*>(tensor.data) + index * tensor.step, tensor.step};
  }
};

// A Pass has a Problem, process(problem, team, row), kChunks for each thread, and kResidentThreads
// for each SM, which sets their registers.
template <class Pass>
struct Params {
  typename Pass::Problem problem;
  const ScoreSpan* spans;  // ragged
  int team_size;           // dense
};

template <class Pass>
__global__ void __launch_bounds__(kLargestTeam, Pass::kResidentThreads / kLargestTeam)
    dense_kernel(const __grid_constant__ Params<Pass> params) {
  const RowSpace& space = params.problem.space;
  const Team team(params.team_size);
  const int64_t block = blockIdx.x;
  Pass::process(params.problem, team, DenseRow(space, block * team.count() + team.index()));
}

// The last sequence that starts at or before `element`. Each round narrows the range 32-fold.
__device__ inline int find_span(const ScoreSpan* spans, int count, int64_t element) {
  int first = 0;
  while (count > 1) {
    const int step = ceil_div(count, 32), own = cuda::lane_index() * step;
    const bool before = own < count && spans[first + own].start <= element;
    const int skipped = (__popc(__ballot_sync(cuda::kAllLanes, before)) - 1) * step;
    first += skipped;
    count = min(step, count - skipped);
  }
  return first;
}

template <class Pass>
__global__ void __launch_bounds__(kThreads, Pass::kResidentThreads / kThreads)
    ragged_kernel(const __grid_constant__ Params<Pass> params) {
  const BatchLayout& batch = params.problem.space.batch;
  const int64_t begin = int64_t{blockIdx.x} * kStretch, end = begin + kStretch;
  cuda::wait_for_previous_kernel();
  for (int index = find_span(params.spans, batch.count, begin); index < batch.count; ++index) {
    const ScoreSpan span = params.spans[index];
    if (span.start >= end) break;
    if (span.k_length == 0) continue;
    const auto rows_before = [&](int64_t element) {
      return min(ceil_div<int64_t>(max(element - span.start, int64_t{0}), span.k_length),
                 int64_t{batch.scores.heads} * span.q_length);
    };
    const int64_t first = rows_before(begin);
    const auto rows = static_cast<int>(rows_before(end) - first);
    const Team team(Team::size_for(span.k_length, Pass::kChunks, kThreads));
    for (int done = 0; done < rows; done += team.count()) {
      const int64_t row = first + done + team.index();
      Pass::process(
          params.problem, team,
          RaggedRow{done + team.index() < rows, span.k_length, span.start + row * span.k_length,
                    row % span.q_length, span.q_length, span.k_start});
    }
  }
}

template <class Pass>
void launch_rows(const typename Pass::Problem& problem, std::span<const Blank> outputs,
                 const Launch& launch) {
  const RowSpace& space = problem.space;
  if (space.ragged) {
    auto* const spans = static_cast<ScoreSpan*>(launch.workspace);
    prepare_batch({space.batch, {}, outputs, spans}, launch);
    const int64_t blocks = ceil_div<int64_t>(space.batch.scores.elements, kStretch);
    cuda::launch_kernel<ragged_kernel<Pass>>({blocks, kThreads, 0, launch.overlaps}, launch.stream,
                                             Params<Pass>{problem, spans, 0});
    return;
  }
  const int team = Team::size_for(space.length, Pass::kChunks, kLargestTeam);
  const int threads = std::max(team, kThreads);
  cuda::launch_kernel<dense_kernel<Pass>>({ceil_div<int64_t>(space.rows, threads / team), threads},
                                          launch.stream, Params<Pass>{problem, nullptr, team});
}

// Shorter rows than a Team suits have kernels of their own, which come after reverse_axes(). A
// plain call has only x and out, with contiguous rows.
inline constexpr int kLongestShortRow = 128;

inline bool has_short_rows(const RowSpace& space) {
  return !space.ragged && space.length <= kLongestShortRow;
}

void forward_short_rows(const ForwardProblem& problem, bool is_plain, const Launch& launch);
void backward_short_rows(const BackwardProblem& problem, const Launch& launch);

// With the innermost axis first, the kernel's unrolled loops can stop at the last one.
inline void reverse_axes(RowSpace& space, std::initializer_list<RowTensor*> tensors) {
  std::reverse(space.extents, space.extents + space.axes);
  for (RowTensor* tensor : tensors) std::reverse(tensor->strides, tensor->strides + space.axes);
}

inline Blank blank_of(const RowTensor& tensor, fastattn_dtype dtype) {
  return blank_scores(tensor.data, dtype, tensor.step);
}

}  // namespace fastattn::softmax
