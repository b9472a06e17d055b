// A few very long dense rows, each split over several blocks. The kernel runs twice: first every
// block sums its part, and then it joins the row's sums in a fixed order and writes its part.
#pragma once

#include "softmax/cuda/rows.cuh"

namespace fastattn::softmax {

// The block, as a Team whose reductions cover the whole row in the second run.
class SplitTeam : public Team {
 public:
  __device__ __forceinline__ SplitTeam(PartSum* row_sums, int parts, int part, bool writes)
      : Team(kThreads), own_(row_sums + part), writes_(writes) {
    if (!writes) return;
    const PartSum other = rank() < parts ? row_sums[rank()] : PartSum{-cuda::kInfinity, 0};
    whole_.peak = Team::max(other.peak);
    whole_.total = Team::sum(other.total * softmax_weight(other.peak, whole_.peak));
  }

  [[nodiscard]] __device__ __forceinline__ bool only_sums() const { return !writes_; }

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): callers know the team's type
  [[nodiscard]] __device__ __forceinline__ float max(float value) const {
    if (!writes_) whole_.peak = Team::max(value);
    return whole_.peak;
  }
  [[nodiscard]] __device__ __forceinline__ float sum(float value) const {
    if (writes_) return whole_.total;
    const float total = Team::sum(value);
    if (rank() == 0) *own_ = {whole_.peak, total};
    return total;
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  PartSum* own_;
  bool writes_;
  mutable PartSum whole_{0, 0};  // a gradient has no peak
};

// The elements of a dense row from `first`, as a row of their own.
class RowPart {
 public:
  __device__ __forceinline__ RowPart(const DenseRow& row, int first, int most)
      : length(min(row.length - first, most)),
        flat_index(row.flat_index + first),
        // What a causal mask hides of the later parts does not count.
        query(min(row.query + (row.length - first - length), row.queries - 1)),
        queries(row.queries),
        row_(row),
        first_(first) {}

  template <class T>
  [[nodiscard]] __device__ __forceinline__ RowView<T> view(const RowTensor& tensor) const {
    const RowView<T> whole = row_.view<T>(tensor);
    return {whole ? whole.data + first_ * whole.step : nullptr, whole.step};
  }
  template <class T>
  [[nodiscard]] __device__ __forceinline__ RowView<T> key_view(const RowTensor& tensor) const {
    return view<T>(tensor);
  }

  bool exists = true;
  int length;
  int64_t flat_index, query, queries;

 private:
  const DenseRow& row_;
  int first_;
};

template <class Pass>
struct SplitParams {
  typename Pass::Problem problem;
  PartSum* sums;  // [rows][parts]
  int parts, part_length;
  bool writes;
};

template <class Pass>
__global__ void __launch_bounds__(kThreads, Pass::kResidentThreads / kThreads)
    split_kernel(const __grid_constant__ SplitParams<Pass> params) {
  if (params.writes) {
    cuda::wait_for_previous_kernel();
  } else {
    cuda::release_next_kernel();
  }
  const int64_t index = blockIdx.x / params.parts;
  const auto part = static_cast<int>(blockIdx.x % params.parts);
  const SplitTeam team(params.sums + index * params.parts, params.parts, part, params.writes);
  const DenseRow row(params.problem.space, index);
  Pass::process(params.problem, team, RowPart(row, part * params.part_length, params.part_length));
}

// Whether one block to a row would leave multiprocessors idle.
inline bool has_few_long_rows(const RowSpace& space, const Launch& launch) {
  return may_split_rows(space) && space.rows <= std::min(launch.multiprocessors, kMostParts / 2);
}

template <class Pass>
void launch_split_rows(const typename Pass::Problem& problem, const Launch& launch) {
  constexpr int kSegment = 8 * Pass::kChunks * kThreads;
  const RowSpace& space = problem.space;
  const int blocks = std::min(4 * launch.multiprocessors, kMostParts);
  const int most = std::min(blocks / static_cast<int>(space.rows), kThreads);
  const int part_length = round_up(ceil_div(space.length, most), kSegment);
  const int parts = ceil_div(space.length, part_length);
  for (const bool writes : {false, true}) {
    cuda::launch_kernel<split_kernel<Pass>>(
        {space.rows * parts, kThreads, 0, writes && launch.overlaps}, launch.stream,
        SplitParams<Pass>{problem, static_cast<PartSum*>(launch.workspace), parts, part_length,
                          writes});
  }
}

}  // namespace fastattn::softmax
