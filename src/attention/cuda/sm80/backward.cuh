// Attention backward with mma.sync. A block of eight warps owns a tile of keys, 16 to a warp, and
// streams the queries of every head that uses them, as on Hopper.
//
// A step's dQ is computed during the next step, which saves a barrier. Half of the warps begin with
// it, so that their exponentials run under the others' products:
//
//   warps 0 to 3   wait: Q, dO (n)   dQ(n - 1)   load (n + 1)   S, dP, dS, dV, dK (n)
//   warps 4 to 7   wait: Q, dO (n)   load (n + 1)   S, dP, dS, dV, dK (n)   dQ(n - 1)
#pragma once

#include "attention/cuda/common/score_gradient.cuh"
#include "attention/cuda/common/walks.cuh"
#include "cuda/ptx/grid.cuh"
#include "cuda/ptx/mma.cuh"

namespace fastattn::attention {

struct BackwardSm80Params {
  BackwardProblem problem;
  Schedule schedule;
  GatherTable table;
  GradientBuffers buffers;
};

template <class T, class Shape, Features kFeatures>
class BackwardSm80 {
 public:
  static constexpr int kDim = Shape::kDim, kQueries = Shape::kQueries, kKeys = Shape::kKeys;
  static constexpr int kWarps = 8, kThreads = 32 * kWarps;
  // Where dK and dV would not fit in registers, two warps share 16 keys and halve the features.
  static constexpr int kKeyWarps = kKeys / 16, kOwnColumns = kDim * kKeyWarps / kWarps;
  static constexpr bool kHoldsValues = kKeyWarps == kWarps;  // V stays in registers
  static constexpr int kBuffers = kHoldsValues ? 2 : 1;      // for dS, as there is room
  using Params = BackwardSm80Params;

  struct Stage {
    cuda::Tile<T, kQueries, kDim> q, dout;
  };
  struct Shared {
    cuda::Tile<T, kKeys, kDim> k[kHoldsValues ? 1 : 2];  // then V, if any; also stages dK and dV
    Stage stages[2];
    cuda::Tile<T, kKeys, kQueries> ds[kBuffers];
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
        table_(params.table),
        shared_(cuda::dynamic_shared<Shared>()),
        work_(work),
        walk_(params.problem, params.table, work),
        warp_(cuda::warp_index()),
        row_(warp_ % kKeyWarps * 16),
        column_(kHoldsValues ? 0 : warp_ / kKeyWarps * kOwnColumns) {}

  __device__ __forceinline__ void attend() {
    const Sequence& sequence = work_.sequence;
    const Range tiles = walk_.steps;
    const int end_head = buffers_.first_head(work_.head + 1);
    auto site = walk_.site(sequence, buffers_.first_head(work_.head), row_);
    const Range clear = clear_queries(p_.band, sequence, site.row);
    const PhiloxKey key = dropout_key<kFeatures>(p_.dropout);
    Fragment<kOwnColumns> dk[1] = {}, dv[1] = {};

    if (tiles.begin < tiles.end) {
      load_keys(0, p_.k, p_.head_dim);
      load_queries(0, site.head, tiles.begin);
      load_values(site.row);
      const bool dq_first = p_.deterministic || kBuffers == 1 || warp_ < kWarps / 2;
      auto previous = site;
      previous.head = -1;
#pragma unroll 1
      for (int stage = 0, tile = tiles.begin;; stage ^= 1) {
        const bool ends = site.head == end_head;
        if (!ends) walk_.move(site, tile);
        const bool wraps = tile + 1 == tiles.end;
        const int next_head = wraps ? site.head + 1 : site.head;
        tile = wraps ? tiles.begin : tile + 1;
        cuda::finish_copies();
        if (dq_first && previous.head >= 0) add_dq_in_order(previous, stage ^ 1);
        if (next_head < end_head) load_queries(stage ^ 1, next_head, tile);
        if (kBuffers == 1) __syncthreads();
        if (!ends) step(site, clear, key, stage, dk, dv);
        if (!dq_first && previous.head >= 0) add_dq(previous, stage ^ 1);
        if (ends) break;
        previous = site;
        site.head = next_head;
      }
      __syncthreads();
    }

    const float factor = buffers_.without_gain(p_, sequence, buffers_.first_head(work_.head));
    dk[0].scale(p_.scale * factor);
    dv[0].scale(p_.dropout.keep_scale * factor);
    cuda::store_rows(key_rows<T>(p_, p_.dk, sequence, work_.head, site.row, column_), dk[0],
                     shared_.k[0], row_, column_);
    cuda::store_rows(value_rows<T>(p_, p_.dv, sequence, work_.head, site.row, column_), dv[0],
                     shared_.k[0], row_, column_);
  }

  __device__ __forceinline__ void load_keys(int index, const Rows& rows, int width) {
    load_walked_tile<kThreads, Shape>(
        shared_.k[index],
        key_rows<T>(p_, rows, work_.sequence, work_.head / buffers_.parts, 0).with_columns(width),
        [&](int offset) { return walk_.owned(offset); });
  }

  __device__ __forceinline__ void load_queries(int stage, int head, int tile) {
    const Sequence& sequence = work_.sequence;
    const auto query = [&](int offset) { return walk_.streamed(head, tile, offset); };
    load_walked_tile<kThreads, Shape>(shared_.stages[stage].q,
                                      query_rows<T>(p_, p_.q, sequence, head, 0), query);
    load_walked_tile<kThreads, Shape>(shared_.stages[stage].dout,
                                      output_rows<T>(p_, p_.dout, sequence, head, 0), query);
    if (const auto slot = static_cast<int>(threadIdx.x); slot < kQueries) {
      shared_.statistics[stage].load_async(buffers_, sequence, head,
                                           query(slot / 16 * 16) + slot % 16, slot);
    }
  }

  __device__ __forceinline__ void load_values(int own_key) {
    if constexpr (kHoldsValues) {
      const auto v = value_rows<T>(p_, p_.v, work_.sequence, work_.head / buffers_.parts, own_key);
#pragma unroll
      for (int i = 0; i < kDim / 2; i += 2) {
        const int row = lane_row() + 8 * half_of(i), column = lane_column() + column_of(i);
        values_.block[i / 8].x[i / 2 % 4] =
            row < v.rows && column < v.columns
                ? *reinterpret_cast<const uint32_t*>(v.data + row * v.stride + column)
                : 0;
      }
    } else {
      load_keys(1, p_.v, p_.value_dim);
    }
  }

  // Adds one tile of queries to dK and dV, and leaves its dS in shared memory.
  template <class Place>
  __device__ __forceinline__ void step(const Place& site, Range clear, PhiloxKey key, int stage,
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
    const LargeRows large{shared_.statistics[stage].has_large_rows(), buffers_, site.sequence};
    Fragment<kQueries> scores[1] = {}, gradient[1] = {};
    cuda::multiply_add<Sum::kAlongRows>(scores, keys, q);
    cuda::multiply_add<Sum::kAlongRows>(gradient, values, dout);
    const KeepBits<kFeatures, true, kQueries> keep(p_.dropout, key, site);
    differentiate_scores<T>(p_, site, clear, shared_.statistics[stage], large, keep, scores[0],
                            gradient[0], NoStagedBias{}, [] {});

    const auto weights = keep.template pack_kept<T>(scores[0]);
    const auto ds = cuda::pack<T>(gradient[0]);
    if (column_ == 0) cuda::store_fragment(shared_.ds[stage % kBuffers], row_, 0, ds);
    cuda::multiply_add<Sum::kDownRows>(
        dv, [&](int, int at) { return weights.block[at / 16]; }, dout, column_);
    cuda::multiply_add<Sum::kDownRows>(
        dk, [&](int, int at) { return ds.block[at / 16]; }, q, column_);
  }

  // Neighbouring queries have one semaphore for the step. Gathered ones have one for each slot.
  template <class Place>
  __device__ __forceinline__ void add_dq_in_order(const Place& site, int stage) {
    const auto with_own_semaphore = [&](const auto& body) {
      if (warp_ >= (Shape::kGathers ? kQueries / kSlot : 1)) return;
      const int query = site.column_at(Shape::kGathers ? kSlot * warp_ : 0);
      if (query < site.sequence.q_length)
        body(buffers_.semaphore(site.sequence, site.head, query), query);
    };
    if (p_.deterministic) {
      with_own_semaphore([&](const int32_t* semaphore, int query) {
        cuda::acquire_semaphore(
            semaphore, Shape::kGathers
                           ? table_.rank(site.head, site.listed_at(kSlot * warp_))
                           : earlier_visitors<kKeys>(p_.band, site.sequence, query, work_.tile));
      });
      __syncthreads();
    }
    add_dq(site, stage);
    if (!p_.deterministic) return;
    __syncthreads();
    with_own_semaphore([&](int32_t* semaphore, int /*query*/) {
      if (lane_index() == 0) cuda::release_semaphore(semaphore);
    });
  }

  // dQ is computed transposed too, so that eight lanes add to neighbouring features.
  template <class Place>
  __device__ __forceinline__ void add_dq(const Place& site, int stage) {
    // Larger shares read less shared memory, so in short steps the halves of the block alternate.
    constexpr int kDqWarps = kQueries == 32 ? kWarps / 2 : kWarps;
    constexpr int kFeatureWarps = std::min(kDim / 16, kDqWarps);
    static_assert(kWarps == 8);
    if (kDqWarps < kWarps && warp_ >> 2 != stage) return;
    const int warp = kDqWarps < kWarps ? warp_ & 3 : warp_;
    constexpr int kFragments = kDim / 16 / kFeatureWarps;
    constexpr int kColumns = kQueries * kFeatureWarps / kDqWarps;
    const int first_feature = warp % kFeatureWarps * 16 * kFragments;
    const int first_column = warp / kFeatureWarps * kColumns;
    if (first_feature >= p_.head_dim) return;
    Fragment<kColumns> dq[kFragments] = {};
    const auto keys = [&](int f, int at) {
      return cuda::load_left<Sum::kDownRows>(shared_.k[0], first_feature + 16 * f, at);
    };
    cuda::multiply_add<Sum::kDownRows>(dq, keys, shared_.ds[stage % kBuffers], first_column);

    constexpr int kSlab = GradientBuffers::kSlab;
#pragma unroll
    for (int offset = 0; offset < kColumns; offset += 16) {
      const int query = site.column_at(first_column + offset),
                rows = site.sequence.q_length - query;
      float* sums = buffers_.dq_row(site.sequence, site.head, first_feature / kSlab, query) +
                    lane_column() * kSlab;
      const auto add = [&](const auto& exists) {
#pragma unroll
        for (int f = 0; f < kFragments; ++f) {
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            const int feature = first_feature + 16 * f + 8 * half_of(i) + lane_row();
            float* column = sums + GradientBuffers::position(lane_column() + i % 2, feature);
            if (exists(lane_column() + column_of(i)))
              cuda::add_to(column + column_of(i) * kSlab, dq[f].x[offset / 2 + i]);
          }
        }
      };
      // Each guarded addition would be a branch of its own.
      if (rows >= 16) {
        add([](int) { return true; });
      } else {
        add([&](int row) { return row < rows; });
      }
    }
  }

  const BackwardProblem& p_;
  const GradientBuffers& buffers_;
  const GatherTable& table_;
  Shared& shared_;
  Work work_;
  KeyWalk<Shape> walk_;
  int warp_;
  int row_, column_;  // this warp's part of dK and dV
  cuda::PackedFragment<T, kDim> values_;
};

}  // namespace fastattn::attention
