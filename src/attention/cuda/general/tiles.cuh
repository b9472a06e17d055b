// The general kernels' tiles, and one score at a time.
//
// A block owns 16 rows, four to a warp, and streams tiles of 32 from the other side. A lane is one
// streamed row while it takes dot products, and a few features while it sums.
#pragma once

#include "attention/cuda/common/paged_rows.cuh"
#include "attention/cuda/common/score_policy.cuh"
#include "attention/dropout_map.h"
#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/shared_memory.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention::general {

using cuda::kInfinity;

constexpr int kWarps = 4, kThreads = 32 * kWarps;
constexpr int kWarpRows = 4, kOwned = kWarps * kWarpRows, kStreamed = 32;
constexpr int kLaneFeatures = kNarrowDim / 32, kFeatureRun = 32;

using RowValues = float[kWarpRows];
using RowSums = float[kLaneFeatures][kWarpRows];

// Two owned and two streamed tiles, and each warp's weights. The odd pitch avoids bank conflicts.
__host__ __device__ constexpr int pitch(int head_dim) { return head_dim | 1; }
constexpr int shared_bytes(int head_dim) {
  return (2 * (kOwned + kStreamed) * pitch(head_dim) + kOwned * kStreamed) * sizeof(float);
}
static_assert(shared_bytes(kNarrowDim) <= kPortableSharedBytes);

// One side of a sequence, for one head.
struct Side {
  int batch, head, start, length;
};

__device__ inline Side queries_of(const Sequence& s, int head) {
  return {s.batch, head, s.q_start, s.q_length};
}
__device__ inline Side keys_of(const Sequence& s, int head) {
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

  // As load_streamed(), from a paged cache.
  __device__ void load_paged(int which, const Rows& rows, const Sequence& sequence, int head,
                             int first) const {
    for (int r = warp_; r < kStreamed; r += kWarps) {
      const CacheRow place =
          find_cache_row(p_.pages, sequence.batch, p_.seen_keys(sequence), first + r);
      for (int d = lane_index(); d < p_.head_dim; d += 32)
        streamed(which)[r * pitch_ + d] =
            place.row < 0 ? 0
                          : element(rows, {place.page, head, 0, p_.pages.page_size}, place.row, d);
    }
  }

  // Of the warp's owned rows with this lane's streamed row. The features are summed in short runs,
  // because whatever is added to a large term is rounded to its last place.
  __device__ void dots(int which, RowValues& result) const {
    const float* own = owned(which) + first_warp_row() * pitch_;
    const float* other = streamed(which) + lane_index() * pitch_;
    for (float& sum : result) sum = 0;
    for (int first = 0; first < p_.head_dim; first += kFeatureRun) {
      RowValues partial = {};
      for (int d = first; d < min(first + kFeatureRun, p_.head_dim); ++d) {
#pragma unroll
        for (int r = 0; r < kWarpRows; ++r)
          partial[r] = fmaf(own[r * pitch_ + d], other[d], partial[r]);
      }
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) result[r] += partial[r];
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

__device__ __noinline__ inline Score score_at(const ForwardProblem& p, Sequence sequence,
                                              PhiloxKey stream, int head, int query, int key,
                                              float product) {
  Fragment<2> value{{product}};
  Score score{0, 1, p.dropout.keep_scale};
  const auto apply = [&]<class T>(T) {
    mask_scattered_scores<T, kAllFeatures>(
        p, sequence, [&](int) { return ScorePlace{head, query, key}; }, value,
        [&](int, float slope) { score.slope = slope; });
  };
  if (p.dtype == FASTATTN_DTYPE_FLOAT16) apply(cuda::Half{});
  if (p.dtype == FASTATTN_DTYPE_BFLOAT16) apply(cuda::Bfloat{});
  if (p.dtype == FASTATTN_DTYPE_FLOAT32) apply(float{});
  score.value = __fmul_rn(value.x[0], score_unit<kAllFeatures>(p));
  if (score.value == -kInfinity ||
      (p.sparsity.layout.words != nullptr &&
       (p.sparsity.visible_keys(head, query, key / 8 * 8) >> key % 8 & 1) == 0))
    return {-kInfinity, 0, 0};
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

__device__ inline PhiloxKey stream_of(const Dropout& dropout) {
  return dropout.enabled ? dropout.key() : PhiloxKey{};
}

}  // namespace fastattn::attention::general
