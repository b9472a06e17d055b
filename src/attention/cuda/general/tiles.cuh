// The general kernels' tiles, and one score at a time.
//
// A block owns 16 rows, four to a warp, and streams tiles of 32 from the other side. A lane is one
// streamed row while it takes dot products, and a few features while it sums.
#pragma once

#include "attention/cuda/common/paged_rows.cuh"
#include "attention/cuda/common/score_policy.cuh"
#include "attention/dropout_map.h"
#include "cuda/ptx/float8.cuh"
#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/shared_memory.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention::general {

using cuda::kInfinity;

constexpr int kWarps = 4, kThreads = 32 * kWarps;
constexpr int kWarpRows = 4, kOwned = kWarps * kWarpRows, kStreamed = 32;
constexpr int kFeatureRun = 32;

using RowValues = float[kWarpRows];

// The tensors with D features (q, k and their gradients), and those with Dv.
enum Kind : uint8_t { kScored, kValued };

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

// The rows of a streamed tile.
struct Streamed {
  Kind kind;
  const Rows& rows;
  Side side;
  int first;
  const Sequence* paged = nullptr;  // if `rows` is a cache
};

// Shared memory holds each warp's weights, an owned tile of each kind, and the streamed tiles: one
// of each kind or, for wide heads, one slab of the features of either.
template <bool kWide>
class Tiles {
 public:
  static constexpr int kSlabs = kWide ? 3 : 1, kSlab = kWide ? kMaxHeadDim / kSlabs : kNarrowDim;
  static_assert(kSlab % kFeatureRun == 0 && kSlabs * kSlab >= (kWide ? kMaxValueDim : 0));
  using RowSums = float[kSlabs * kSlab / 32][kWarpRows];

  static constexpr int shared_bytes(int widest_dim) {
    const int owned = kWide ? kMaxHeadDim + kMaxValueDim : 2 * pitch(widest_dim);
    const int streamed = (kWide ? 1 : 2) * pitch(widest_dim);
    return (kOwned * (kStreamed + owned) + kStreamed * streamed) * sizeof(float);
  }

  __device__ __forceinline__ explicit Tiles(const ForwardProblem& problem)
      : p_(problem), pitch_(pitch(problem.widest_dim())), warp_(cuda::warp_index()) {}

  [[nodiscard]] __device__ int first_warp_row() const { return warp_ * kWarpRows; }

  // stream() or dots() makes it visible.
  __device__ __forceinline__ void load_owned(Kind kind, const Rows& rows, Side side,
                                             int first) const {
    load(owned(kind), owned_pitch(kind), kOwned, {kind, rows, side, first}, {0, features(kind)});
  }

  // Begins a step with these tiles. The whole block calls it, and dots() and accumulate() too.
  template <class... Tile>
  __device__ __forceinline__ void stream(const Tile&... tiles) const {
    if constexpr (!kWide) {
      __syncthreads();
      (load_streamed(tiles, slab_of(tiles.kind, 0)), ...);
      __syncthreads();
    }
  }

  // Of the warp's owned rows with this lane's streamed row. The features are summed in short runs,
  // because whatever is added to a large term is rounded to its last place.
  __device__ __forceinline__ void dots(const Streamed& tile, RowValues& result) const {
    const int own_pitch = owned_pitch(tile.kind);
    for (float& sum : result) sum = 0;
#pragma unroll 1
    for (int slab = 0; slab < kSlabs; ++slab) {
      const auto [begin, end] = hold(tile, slab);
      const float* own = owned(tile.kind) + first_warp_row() * own_pitch + begin;
      const float* other = streamed(tile.kind) + lane_index() * pitch_;
      for (int first = 0; first < end - begin; first += kFeatureRun) {
        RowValues partial = {};
        for (int d = first; d < min(first + kFeatureRun, end - begin); ++d) {
#pragma unroll
          for (int r = 0; r < kWarpRows; ++r)
            partial[r] = fmaf(own[r * own_pitch + d], other[d], partial[r]);
        }
#pragma unroll
        for (int r = 0; r < kWarpRows; ++r) result[r] += partial[r];
      }
    }
  }

  // Adds the streamed rows, each weighted by its lane's values. A tile is summed on its own first,
  // which keeps long sums accurate.
  __device__ __forceinline__ void accumulate(const Streamed& tile, const RowValues& weights,
                                             RowSums& sums) const {
    float4* shared_weights = &cuda::dynamic_shared<float4>() + warp_ * kStreamed;
    __syncwarp();
    shared_weights[lane_index()] = {weights[0], weights[1], weights[2], weights[3]};
    __syncwarp();
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const auto [begin, end] = hold(tile, slab);
#pragma unroll
      for (int f = 0; f < kSlab / 32; ++f) {
        const int column = 32 * f + lane_index();
        if (column >= end - begin) continue;
        RowValues partial = {};
#pragma unroll 4
        for (int j = 0; j < kStreamed; ++j) {
          const float4 w = shared_weights[j];
          const float x = streamed(tile.kind)[j * pitch_ + column];
          partial[0] += w.x * x;
          partial[1] += w.y * x;
          partial[2] += w.z * x;
          partial[3] += w.w * x;
        }
#pragma unroll
        for (int r = 0; r < kWarpRows; ++r) sums[slab * kSlab / 32 + f][r] += partial[r];
      }
    }
  }

  // The warp's rows start at `first`.
  __device__ __forceinline__ void store(Kind kind, const Rows& rows, Side side, int first,
                                        const RowSums& sums, const RowValues& factors) const {
#pragma unroll
    for (int f = 0; f < kSlabs * kSlab / 32; ++f) {
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) {
        const int feature = 32 * f + lane_index();
        if (feature >= features(kind) || first + r >= side.length) continue;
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
  // Of a streamed tile. An odd one avoids bank conflicts.
  static __host__ __device__ constexpr int pitch(int widest_dim) {
    return (kWide ? kSlab : widest_dim) | 1;
  }
  static __device__ int64_t offset(const Rows& rows, Side side, int row, int feature) {
    return rows.offset(side.batch, side.start + row, side.head) + feature * rows.feature_stride;
  }
  [[nodiscard]] __device__ int features(Kind kind) const {
    return kind == kScored ? p_.head_dim : p_.value_dim;
  }
  // It may be empty.
  [[nodiscard]] __device__ Range slab_of(Kind kind, int slab) const {
    if constexpr (!kWide) return {0, features(kind)};
    return {slab * kSlab, min((slab + 1) * kSlab, features(kind))};
  }
  [[nodiscard]] __device__ int owned_pitch(Kind kind) const {
    if constexpr (!kWide) return pitch_;
    return kind == kScored ? kMaxHeadDim : kMaxValueDim;
  }
  [[nodiscard]] __device__ float* owned(Kind kind) const {
    return &cuda::dynamic_shared<float>() + kOwned * (kStreamed + kind * owned_pitch(kScored));
  }
  [[nodiscard]] __device__ float* streamed(Kind kind) const {
    return owned(kValued) + kOwned * owned_pitch(kValued) + (kWide ? 0 : kind * kStreamed * pitch_);
  }

  // Brings a slab to streamed(), unless stream() has, and gives its features.
  __device__ __forceinline__ Range hold(const Streamed& tile, int slab) const {
    const Range part = slab_of(tile.kind, slab);
    if (kWide && part.begin < part.end) {
      __syncthreads();
      load_streamed(tile, part);
      __syncthreads();
    }
    return part;
  }

  __device__ __forceinline__ void load(float* to, int to_pitch, int count, const Streamed& from,
                                       Range part) const {
#pragma unroll 1
    for (int d = lane_index(); d < part.end - part.begin; d += 32) {
#pragma unroll 4
      for (int r = warp_; r < count; r += kWarps)
        to[r * to_pitch + d] = element(from.rows, from.side, from.first + r, part.begin + d);
    }
  }

  __device__ __forceinline__ void load_streamed(const Streamed& tile, Range part) const {
    float* const to = streamed(tile.kind);
    if (tile.paged == nullptr) return load(to, pitch_, kStreamed, tile, part);
    const int head = tile.side.head;
    const float scale = tile.kind == kScored ? p_.key_scale(head) : p_.value_scale(head);
#pragma unroll 1
    for (int r = warp_; r < kStreamed; r += kWarps) {
      const CacheRow place =
          find_cache_row(p_.pages, tile.side.batch, p_.seen_keys(*tile.paged), tile.first + r);
      for (int d = lane_index(); d < part.end - part.begin; d += 32) {
        const int64_t at = offset(tile.rows, {place.page, head, 0, 0}, place.row, part.begin + d);
        to[r * pitch_ + d] = place.row < 0 ? 0 : cached(tile.rows, at) * scale;
      }
    }
  }

  [[nodiscard]] __device__ float cached(const Rows& cache, int64_t at) const {
    return p_.float8_cache ? cuda::float8_to_float(static_cast<const uint8_t*>(cache.data)[at])
                           : cuda::load_float(cache.data, p_.dtype, at);
  }

  const ForwardProblem& p_;
  int pitch_, warp_;
};
static_assert(Tiles<false>::shared_bytes(kNarrowDim) <= kPortableSharedBytes &&
              Tiles<true>::shared_bytes(kMaxHeadDim) <= kPortableSharedBytes);

struct Score {
  float value;  // -inf if hidden
  float slope;  // of the value against the scaled product
  float keep;   // dropout's factor
};

__device__ __noinline__ inline Score score_at(const ForwardProblem& p, Sequence sequence,
                                              PhiloxKey stream, int head, int query, int key,
                                              float product) {
  constexpr Features kFeatures = kAllFeatures | kDrafts;  // an FP8 cache is scaled as it is loaded
  Fragment<2> value{{product}};
  Score score{0, 1, p.dropout.keep_scale};
  const auto apply = [&]<class T>(T) {
    mask_scattered_scores<T, kFeatures>(
        p, sequence, [&](int) { return ScorePlace{head, query, key}; }, value,
        [&](int, float slope) { score.slope = slope; });
  };
  if (p.dtype == FASTATTN_DTYPE_FLOAT16) apply(cuda::Half{});
  if (p.dtype == FASTATTN_DTYPE_BFLOAT16) apply(cuda::Bfloat{});
  if (p.dtype == FASTATTN_DTYPE_FLOAT32) apply(float{});
  score.value = __fmul_rn(value.x[0], score_unit<kFeatures>(p));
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
