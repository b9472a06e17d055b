// Attention backward with mma.sync. A block of eight warps owns a tile of keys, 16 to a warp, and
// streams the queries of every head that uses them, as on Hopper.
#pragma once

#include "cuda/mma.cuh"
#include "kernels/attention/score_gradient.cuh"
#include "kernels/attention/tile_ranges.h"

namespace fastattn::attention {

struct BackwardSm80Params {
  BackwardProblem problem;
  Schedule schedule;
  GradientBuffers buffers;
};

template <class T, class Shape, Variant kVariant>
class BackwardSm80 {
 public:
  static constexpr int kDim = Shape::kDim, kQueries = Shape::kQueries, kKeys = Shape::kKeys;
  static constexpr int kWarps = 8, kThreads = 32 * kWarps;
  // Where dK and dV would not fit in registers, two warps share 16 keys and halve the features.
  static constexpr int kKeyWarps = kKeys / 16, kOwnColumns = kDim * kKeyWarps / kWarps;
  static constexpr bool kHoldsValues = kKeyWarps == kWarps;  // V stays in registers
  using Params = BackwardSm80Params;

  struct Stage {
    cuda::Tile<kQueries, kDim> q, dout;
  };
  struct Shared {
    cuda::Tile<kKeys, kDim> k[kHoldsValues ? 1 : 2];  // then V, if any; also stages dK and dV
    Stage stages[2];
    cuda::Tile<kKeys, kQueries> ds;
    QueryStatistics<kQueries> statistics[2];
  };

  static __device__ __forceinline__ void run(const Params& params) {
    Work work;
    if (find_work(params.schedule, blockIdx.x, work)) BackwardSm80(params, work).attend();
  }

 private:
  using Sum = cuda::Sum;

  __device__ __forceinline__ BackwardSm80(const Params& params, const Work& work)
      : p_(params.problem),
        buffers_(params.buffers),
        shared_(cuda::dynamic_shared<Shared>()),
        work_(work),
        warp_(cuda::warp_index()),
        row_(warp_ % kKeyWarps * 16),
        column_(kHoldsValues ? 0 : warp_ / kKeyWarps * kOwnColumns) {}

  __device__ __forceinline__ void attend() {
    const Sequence& sequence = work_.sequence;
    const Range tiles = query_tiles<kQueries, kKeys>(p_.band, work_);
    const int first_key = work_.tile * kKeys, end_head = (work_.head + 1) * p_.group;
    Site site{sequence, work_.head * p_.group, first_key + row_, tiles.begin * kQueries};
    const Range clear = clear_columns<true>(p_.band, sequence, site.row);
    const PhiloxKey key = dropout_key<kVariant>(p_.dropout);
    Fragment<kOwnColumns> dk[1] = {}, dv[1] = {};

    if (tiles.begin < tiles.end) {
      cuda::load_tile_async<kThreads>(shared_.k[0],
                                      key_rows<T>(p_, p_.k, sequence, work_.head, first_key));
      load_queries(0, site.head, site.column);
      load_values(first_key);
#pragma unroll 1
      for (int stage = 0; site.head < end_head; stage ^= 1) {
        const bool wraps = site.column + kQueries == tiles.end * kQueries;
        const int next_head = wraps ? site.head + 1 : site.head;
        const int next_column = wraps ? tiles.begin * kQueries : site.column + kQueries;
        cuda::finish_copies();
        if (next_head < end_head) load_queries(stage ^ 1, next_head, next_column);
        step(site, clear, key, stage, dk, dv);
        __syncthreads();
        add_dq(site);
        site.head = next_head;
        site.column = next_column;
      }
      __syncthreads();
    }

    dk[0].scale(p_.scale);
    dv[0].scale(p_.dropout.keep_scale);
    cuda::store_rows(key_rows<T>(p_, p_.dk, sequence, work_.head, site.row, column_), dk[0],
                     shared_.k[0], row_, column_);
    cuda::store_rows(key_rows<T>(p_, p_.dv, sequence, work_.head, site.row, column_), dv[0],
                     shared_.k[0], row_, column_);
  }

  __device__ __forceinline__ void load_queries(int stage, int head, int first) {
    const Sequence& sequence = work_.sequence;
    cuda::load_tile_async<kThreads>(shared_.stages[stage].q,
                                    query_rows<T>(p_, p_.q, sequence, head, first));
    cuda::load_tile_async<kThreads>(shared_.stages[stage].dout,
                                    query_rows<T>(p_, p_.dout, sequence, head, first));
    if (threadIdx.x < kQueries) {
      shared_.statistics[stage].load_async(buffers_, sequence, head, first,
                                           static_cast<int>(threadIdx.x));
    }
  }

  __device__ __forceinline__ void load_values(int first_key) {
    if constexpr (kHoldsValues) {
      const auto v = key_rows<T>(p_, p_.v, work_.sequence, work_.head, first_key + row_);
#pragma unroll
      for (int i = 0; i < kDim / 2; i += 2) {
        const int row = lane_row() + 8 * half_of(i), column = lane_column() + column_of(i);
        values_.block[i / 8].x[i / 2 % 4] =
            row < v.rows && column < v.columns
                ? *reinterpret_cast<const uint32_t*>(v.data + row * v.stride + column)
                : 0;
      }
    } else {
      cuda::load_tile_async<kThreads>(shared_.k[1],
                                      key_rows<T>(p_, p_.v, work_.sequence, work_.head, first_key));
    }
  }

  // Adds one tile of queries to dK and dV, and leaves its dS in shared memory.
  __device__ __forceinline__ void step(const Site& site, Range clear, PhiloxKey key, int stage,
                                       Fragment<kOwnColumns> (&dk)[1],
                                       Fragment<kOwnColumns> (&dv)[1]) {
    const auto& [q, dout] = shared_.stages[stage];
    const auto keys = [&](int, int at) {
      return cuda::load_left<Sum::kAlongRows>(shared_.k[0], row_, at);
    };
    const auto values = [&](int, int at) {
      if constexpr (kHoldsValues) {
        return values_.block[at / 16];
      } else {
        return cuda::load_left<Sum::kAlongRows>(shared_.k[1], row_, at);
      }
    };
    Fragment<kQueries> scores[1] = {}, gradient[1] = {};
    cuda::multiply_add<T, Sum::kAlongRows>(scores, keys, q);
    cuda::multiply_add<T, Sum::kAlongRows>(gradient, values, dout);
    const KeepBits<kVariant, true, kQueries> keep(p_.dropout, key, site);
    differentiate_scores<T>(p_, site, clear, shared_.statistics[stage], keep, scores[0],
                            gradient[0], [] {});

    const auto weights = keep.template pack_kept<T>(scores[0]);
    const auto ds = cuda::pack<T>(gradient[0]);
    if (column_ == 0) cuda::store_fragment(shared_.ds, row_, 0, ds);
    cuda::multiply_add<T, Sum::kDownRows>(
        dv, [&](int, int at) { return weights.block[at / 16]; }, dout, column_);
    cuda::multiply_add<T, Sum::kDownRows>(
        dk, [&](int, int at) { return ds.block[at / 16]; }, q, column_);
  }

  // dQ is computed transposed too, so that eight lanes add to neighbouring features.
  __device__ __forceinline__ void add_dq(const Site& site) {
    constexpr int kFeatureWarps = kDim < 16 * kWarps ? kDim / 16 : kWarps;
    constexpr int kFragments = kDim / 16 / kFeatureWarps;
    constexpr int kColumns = kQueries * kFeatureWarps / kWarps;
    const int first_feature = warp_ % kFeatureWarps * 16 * kFragments;
    const int first_column = warp_ / kFeatureWarps * kColumns;
    if (first_feature >= p_.head_dim) return;
    Fragment<kColumns> dq[kFragments] = {};
    const auto keys = [&](int f, int at) {
      return cuda::load_left<Sum::kDownRows>(shared_.k[0], first_feature + 16 * f, at);
    };
    cuda::multiply_add<T, Sum::kDownRows>(dq, keys, shared_.ds, first_column);

    constexpr int kSlab = GradientBuffers::kSlab;
    const int query = site.column + first_column + lane_column();
    float* sums = buffers_.dq_row(site.sequence, site.head, first_feature / kSlab, query);
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) {
        const int feature = first_feature + 16 * f + 8 * half_of(i) + lane_row();
        if (column_of(i) < site.sequence.q_length - query) {
          atomicAdd(sums + GradientBuffers::position(lane_column() + i % 2, feature) +
                        column_of(i) * kSlab,
                    dq[f].x[i]);
        }
      }
    }
  }

  const BackwardProblem& p_;
  const GradientBuffers& buffers_;
  Shared& shared_;
  Work work_;
  int warp_;
  int row_, column_;  // this warp's part of dK and dV
  cuda::PackedFragment<kDim> values_;
};

}  // namespace fastattn::attention
