// Merge on the GPU. A row belongs to a few neighbouring lanes, each of which holds eight features:
// adjacent ones where every tensor's rows are aligned, and otherwise interleaved ones. A row that
// is too wide for a warp takes a second pass.
#include <algorithm>
#include <bit>
#include <initializer_list>

#include "attention/merge/merge.h"
#include "attention/problem.h"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kThreads = 128, kPassFeatures = 32 * 8;
static_assert(kMaxValueDim <= 2 * kPassFeatures);

template <class Problem>
struct Params {
  Problem problem;
  uint32_t rows;
  int lane_shift;  // a row has 1 << lane_shift lanes, at most a warp
};

// A thread's row and its place there. One past the last row is idle, but stays for its warp.
struct Place {
  int batch, token, head;
  int lane, lanes;
  int first = 0;  // feature of this pass
  int head_dim;   // the features from there on, or none if idle

  template <class Problem>
  __device__ explicit Place(const Params<Problem>& params) {
    const MergeInputs& p = params.problem;
    const auto row = static_cast<uint32_t>(cuda::grid_thread() >> params.lane_shift);
    const uint32_t line = row / p.heads;
    batch = static_cast<int>(line / p.tokens);
    token = static_cast<int>(line % p.tokens);
    head = static_cast<int>(row % p.heads);
    lanes = 1 << params.lane_shift;
    lane = cuda::lane_index() & (lanes - 1);
    head_dim = row < params.rows ? p.head_dim : 0;
  }

  [[nodiscard]] __device__ Place second_pass() const {
    Place next = *this;
    next.first = kPassFeatures;
    next.head_dim -= kPassFeatures;
    return next;
  }
  [[nodiscard]] __device__ bool leads() const { return lane == 0 && head_dim > 0; }
  [[nodiscard]] __device__ float& lse(const Partial& partial) const {
    return *partial.lse.row<float>(batch, token, head);
  }
  [[nodiscard]] __device__ MergedRow merge(const MergeInputs& p) const {
    return head_dim > 0 ? merge_row(lse(p.a), lse(p.b)) : MergedRow{};
  }
  [[nodiscard]] __device__ int64_t offset(const Partial& partial, int feature) const {
    return partial.out.offset(batch, token, head) + (first + feature) * partial.out.feature_stride;
  }
};

// A thread's features of one tensor, with zeros past the row's end.
class InterleavedFeatures {
 public:
  __device__ InterleavedFeatures(const Partial& partial, const Place& place) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int feature = place.lane + i * place.lanes;
      if (feature >= place.head_dim) continue;
      values_[i] =
          cuda::load_float(partial.out.data, partial.dtype, place.offset(partial, feature));
    }
  }

  __device__ float operator[](int i) const { return values_[i]; }

  template <class Value>
  static __device__ void store(const Partial& partial, const Place& place, const Value& value) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int feature = place.lane + i * place.lanes;
      if (feature >= place.head_dim) continue;
      cuda::store_float(partial.out.data, partial.dtype, place.offset(partial, feature), value(i));
    }
  }

 private:
  float values_[8] = {};
};

class AdjacentFeatures : public cuda::AnyChunk {
 public:
  __device__ AdjacentFeatures(const Partial& partial, const Place& place)
      : AnyChunk(partial.out.data, partial.dtype, place.offset(partial, 8 * place.lane),
                 8 * place.lane < place.head_dim) {}

  template <class Value>
  static __device__ void store(const Partial& partial, const Place& place, const Value& value) {
    if (8 * place.lane >= place.head_dim) return;
    const auto store_as = [&]<class T>(T) {
      cuda::Chunk<T>::of(value).store(static_cast<T*>(partial.out.data) +
                                      place.offset(partial, 8 * place.lane));
    };
    if (partial.dtype == FASTATTN_DTYPE_FLOAT32) {
      store_as(float{});
    } else if (partial.dtype == FASTATTN_DTYPE_FLOAT16) {
      store_as(cuda::Half{});
    } else {
      store_as(cuda::Bfloat{});
    }
  }
};

template <class Features>
__global__ void __launch_bounds__(kThreads)
    merge_kernel(const __grid_constant__ Params<MergeProblem> params) {
  const MergeProblem& p = params.problem;
  const Place place(params);
  const Features a(p.a, place), b(p.b, place);
  const MergedRow row = place.merge(p);
  const auto finish = [&](const Place& pass, const Features& x, const Features& y) {
    Features::store(p.merged, pass, [&](int i) { return row.a.of(x[i]) + row.b.of(y[i]); });
  };
  finish(place, a, b);
  if (const Place rest = place.second_pass(); p.head_dim > kPassFeatures)
    finish(rest, {p.a, rest}, {p.b, rest});
  __syncwarp();  // in place, all of a row's lanes must have read lse_a
  if (place.leads() && p.merged.lse.data != nullptr) place.lse(p.merged) = row.lse;
}

template <class Features>
__global__ void __launch_bounds__(kThreads)
    merge_backward_kernel(const __grid_constant__ Params<MergeBackwardProblem> params) {
  const MergeBackwardProblem& p = params.problem;
  const Place place(params);
  const Features a(p.a, place), b(p.b, place), dout(p.dmerged, place);
  const float dlse = place.leads() && p.dmerged.lse.data != nullptr ? place.lse(p.dmerged) : 0;
  const MergedRow row = place.merge(p);
  float difference = 0;
  const auto finish = [&](const Place& pass, const Features& x, const Features& y,
                          const Features& gradient) {
    Features::store(p.da, pass, [&](int i) { return row.a.of(gradient[i]); });
    Features::store(p.db, pass, [&](int i) { return row.b.of(gradient[i]); });
#pragma unroll
    for (int i = 0; i < 8; ++i) difference += gradient[i] * (x[i] - y[i]);
  };
  finish(place, a, b, dout);
  if (const Place rest = place.second_pass(); p.head_dim > kPassFeatures)
    finish(rest, {p.a, rest}, {p.b, rest}, {p.dmerged, rest});

  for (int step = 1; step < place.lanes; step *= 2) {
    difference += __shfl_xor_sync(cuda::kAllLanes, difference, step);
  }
  if (!place.leads()) return;
  place.lse(p.da) = row.dlse_a(dlse, difference);
  place.lse(p.db) = row.dlse_b(dlse, difference);
}

// `partials` are all that the kernels read or write.
template <auto kAdjacent, auto kInterleaved, class Problem>
void launch_rows(const Problem& problem, std::initializer_list<Partial> partials, void* stream) {
  const int64_t rows = int64_t{problem.batch} * problem.tokens * problem.heads;
  const int lane_shift =
      std::bit_width(static_cast<uint32_t>(std::min(problem.head_dim, kPassFeatures) - 1) / 8);
  const cuda::Grid grid{ceil_div<int64_t>(rows << lane_shift, kThreads), kThreads};
  const Params<Problem> params{problem, static_cast<uint32_t>(rows), lane_shift};
  const auto is_aligned = [](const Partial& partial) { return has_aligned_rows(partial.out); };
  if (problem.head_dim % 8 == 0 && std::ranges::all_of(partials, is_aligned)) {
    cuda::launch_kernel<kAdjacent>(grid, stream, params);
  } else {
    cuda::launch_kernel<kInterleaved>(grid, stream, params);
  }
}

}  // namespace

void merge_gpu(const MergeProblem& problem, const Launch& launch) {
  launch_rows<merge_kernel<AdjacentFeatures>, merge_kernel<InterleavedFeatures>>(
      problem, {problem.a, problem.b, problem.merged}, launch.stream);
}

void merge_backward_gpu(const MergeBackwardProblem& problem, const Launch& launch) {
  launch_rows<merge_backward_kernel<AdjacentFeatures>, merge_backward_kernel<InterleavedFeatures>>(
      problem, {problem.a, problem.b, problem.dmerged, problem.da, problem.db}, launch.stream);
}

}  // namespace fastattn::attention
