// Attention backward with mma.sync. A block owns a tile of keys, and streams the queries of every
// head that uses them, as on Hopper.
//
// Loads from shared memory limit it, so a warp should use each for as many keys as it can. A pair
// of warps therefore shares a quarter of the keys: one sums their dV, and the other their dK, with
// V in its registers. The first hands P to the second. The dV warps compute a step's dQ during the
// next one, under its exponentials.
//
//   dV warps   wait: ready (n)   S, P (n)   dQ (n - 1)   signal: weights   dV (n)   signal: free
//   dK warps   load (n + 1)   dP (n)   wait: weights   dS (n)   signal: ready (n + 1)   dK (n)
//              wait: free
//
// In the full instance for heads of 64 the dV warps have most to do, so there the dK warps take dQ.
#pragma once

#include "attention/cuda/sm80/dq_share.cuh"
#include "attention/cuda/sm80/warp_weights.cuh"
#include "cuda/ptx/barrier.cuh"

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
  static constexpr int kPairs = 4, kRoleThreads = 32 * kPairs, kThreads = 2 * kRoleThreads;
  static constexpr int kFragments = kKeys / kPairs / 16;  // of a pair's keys
  using Params = BackwardSm80Params;
  using Keep = KeepBits<kFeatures, true, kQueries>;

  struct Stage {
    cuda::Tile<T, kQueries, kDim> q, dout;
  };
  struct Shared {
    cuda::Tile<T, kKeys, kDim> k;  // at the end, dV passes through it
    union {
      Stage stages[2];
      cuda::Tile<T, kKeys, kDim> dk;
    };
    cuda::Tile<T, kKeys, kQueries> ds;
    // From each thread of a dV warp to the same lane of its partner.
    float4 factors[kFragments][kQueries / 8][kRoleThreads];
    Keep keep[kFragments][kRoleThreads];
    QueryStatistics<kQueries> statistics[2];
  };

  static __device__ __forceinline__ void run(const Params& params) {
    Work work;
    if (find_work(params.schedule, blockIdx.x, work)) BackwardSm80(params, work).attend();
  }

 private:
  using Sum = cuda::Sum;
  using Weights = WarpWeights<T, Shape, kFeatures, kFragments>;
  using Place = Weights::Place;
  using Dq = DqShare<T, Shape, kPairs>;
  using Sums = Fragment<kDim>[kFragments];
  using Scores = Fragment<kQueries>[kFragments];
  using PackedScores = cuda::PackedFragment<T, kQueries>[kFragments];
  using HeldRows = cuda::PackedFragment<T, kDim>[kFragments];
  static constexpr bool kIsFull = kFeatures == kAllFeatures;
  static constexpr bool kHoldsKeys = kDim == 64 && !kIsFull;  // in the dV warps' registers
  static constexpr bool kDkWarpsTakeDq = kDim == 64 && kIsFull;

  struct Step {
    int head, tile;
  };

  // The step's Q and dO have landed, the last step's dS is stored, and its factors have been read.
  static __device__ __forceinline__ cuda::NamedBarrier step_ready() { return {1, kThreads}; }
  // The step's factors are stored, and dQ has read the last step's dS.
  static __device__ __forceinline__ cuda::NamedBarrier weights_ready() { return {2, kThreads}; }
  // One for each stage, because the dV warps may get a whole step ahead of the wait.
  static __device__ __forceinline__ cuda::NamedBarrier stage_free(int stage) {
    return {3 + stage, kThreads};
  }
  static __device__ __forceinline__ cuda::NamedBarrier dq_warps() { return {5, kRoleThreads}; }

  __device__ __forceinline__ BackwardSm80(const Params& params, const Work& work)
      : p_(params.problem),
        buffers_(params.buffers),
        table_(params.table),
        shared_(cuda::dynamic_shared<Shared>()),
        work_(work),
        walk_(params.problem, params.table, work),
        warp_(cuda::warp_index()),
        pair_(warp_ & (kPairs - 1)) {}

  // Of a fragment, in the tile of keys.
  [[nodiscard]] __device__ __forceinline__ int row(int f) const {
    return 16 * (kFragments * pair_ + f);
  }
  static __device__ __forceinline__ uint32_t role_thread() { return threadIdx.x % kRoleThreads; }

  [[nodiscard]] __device__ __forceinline__ Step first_step() const {
    return {buffers_.first_head(work_.head), walk_.steps.begin};
  }
  [[nodiscard]] __device__ __forceinline__ Step after(Step step) const {
    const bool wraps = step.tile + 1 == walk_.steps.end;
    return {wraps ? step.head + 1 : step.head, wraps ? walk_.steps.begin : step.tile + 1};
  }

  __device__ __forceinline__ void attend() {
    const Sequence& sequence = work_.sequence;
    const bool has_dk = warp_ < kPairs;  // loads count threads from the block's first
    Sums sums = {};
    if (walk_.steps.begin < walk_.steps.end) {
      load_walked_tile<kThreads, Shape>(
          shared_.k, key_rows<T>(p_, p_.k, sequence, work_.head / buffers_.parts, 0),
          [&](int offset) { return walk_.owned(offset); });
      if (has_dk) {
        sum_dk(sums);
      } else {
        sum_dv(sums);
      }
      // dV must not overwrite K before the last dQ has read it.
      if (kDkWarpsTakeDq) {
        __syncthreads();
      } else if (!has_dk) {
        dq_warps().sync();
      }
    }

    const float factor = buffers_.without_gain(p_, sequence, buffers_.first_head(work_.head)) *
                         (has_dk ? p_.scale : p_.dropout.keep_scale);
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      const int key = walk_.owned(row(f));
      sums[f].scale(factor);
      cuda::store_rows(has_dk ? key_rows<T>(p_, p_.dk, sequence, work_.head, key)
                              : value_rows<T>(p_, p_.dv, sequence, work_.head, key),
                       sums[f], has_dk ? shared_.dk : shared_.k, row(f));
    }
  }

  // The dV warps.

  __device__ __forceinline__ void sum_dv(Sums& dv) {
    const int end_head = buffers_.first_head(work_.head + 1);
    const PhiloxKey key = dropout_key<kFeatures>(p_.dropout);
    Weights weights(p_, walk_, work_.sequence, row(0));
    cuda::wait_for_own_copies();
    step_ready().sync();
    const auto load_keys = [&](int f, int at) {
      return cuda::load_left<Sum::kAlongRows>(shared_.k, row(f), at);
    };
    [[maybe_unused]] HeldRows held;
    if constexpr (kHoldsKeys) {
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
#pragma unroll
        for (int at = 0; at < kDim; at += 16) held[f].block[at / 16] = load_keys(f, at);
      }
    }
    const auto keys = [&](int f, int at) {
      if constexpr (kHoldsKeys) {
        return held[f].block[at / 16];
      } else {
        return load_keys(f, at);
      }
    };

    Step step = first_step();
#pragma unroll 1
    for (int stage = 0; step.head != end_head; stage ^= 1, step = after(step)) {
      const Stage& tiles = shared_.stages[stage];
      const Place previous = weights.site(0);
      weights.move(walk_, step.head, step.tile);
      const LargeRows large{shared_.statistics[stage].has_large_rows(), buffers_, work_.sequence};
      Scores scores = {}, factors;
      cuda::multiply_add<Sum::kAlongRows>(scores, keys, tiles.q);
      const auto keep = draw(weights, key, std::make_index_sequence<kFragments>());
      weights.recompute(shared_.statistics[stage], large, scores, factors);
      PackedScores kept;
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        if constexpr (may_drop(kFeatures)) shared_.keep[f][role_thread()] = keep[f];
        kept[f] = keep[f].template pack_kept<T>(scores[f]);
      }
      // dQ's loads cannot pass these stores, but the full instance has no registers to wait in.
      if constexpr (kIsFull) store_factors(factors);
      const auto dq = share_of_dq<!kDkWarpsTakeDq>(previous);
      if constexpr (!kIsFull) store_factors(factors);
      weights_ready().arrive();
      multiply_add(dv, kept, tiles.dout, dq, previous, [&] { stage_free(stage).arrive(); });
      step_ready().sync_aligned();
    }
    if constexpr (!kDkWarpsTakeDq) add_last_dq(weights.site(0));
  }

  template <size_t... kFragment>
  __device__ __forceinline__ std::array<Keep, kFragments> draw(
      const Weights& weights, PhiloxKey key, std::index_sequence<kFragment...> /*all*/) const {
    return {Keep(p_.dropout, key, weights.site(kFragment))...};
  }

  __device__ __forceinline__ void store_factors(const Scores& factors) {
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
#pragma unroll
      for (int i = 0; i < kQueries / 2; i += 4) {
        const float* x = &factors[f].x[i];
        shared_.factors[f][i / 4][role_thread()] = {x[0], x[1], x[2], x[3]};
      }
    }
  }

  // The dK warps.

  __device__ __forceinline__ void sum_dk(Sums& dk) {
    const int end_head = buffers_.first_head(work_.head + 1);
    Step next = first_step();
    load_queries(0, next);
    HeldRows values;
#pragma unroll
    for (int f = 0; f < kFragments; ++f) load_values(walk_.owned(row(f)), values[f]);
    cuda::wait_for_own_copies();
    step_ready().sync();

    Place site = walk_.site(work_.sequence, -1, 0);
#pragma unroll 1
    for (int stage = 0; next.head != end_head; stage ^= 1) {
      const Stage& tiles = shared_.stages[stage];
      const Place previous = site;
      if constexpr (kDkWarpsTakeDq) {
        site.head = next.head;
        walk_.move(site, next.tile);
      }
      next = after(next);
      if (next.head != end_head) load_queries(stage ^ 1, next);
      const auto dq = share_of_dq<kDkWarpsTakeDq>(previous);
      Scores gradient = {};
      cuda::multiply_add<Sum::kAlongRows>(
          gradient, [&](int f, int at) { return values[f].block[at / 16]; }, tiles.dout);
      PackedScores ds;
      differentiate(shared_.statistics[stage], gradient, ds);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) cuda::store_fragment(shared_.ds, row(f), 0, ds[f]);
      cuda::wait_for_own_copies();
      step_ready().arrive();
      multiply_add(dk, ds, tiles.q, dq, previous, [] {});
      stage_free(stage).sync_aligned();
    }
    if constexpr (kDkWarpsTakeDq) add_last_dq(site);
  }

  // Turns the product V.dOt into dS, and on the way waits for the weights.
  __device__ __forceinline__ void differentiate(const QueryStatistics<kQueries>& statistics,
                                                Scores& gradient, PackedScores& ds) const {
    if constexpr (may_drop(kFeatures)) weights_ready().sync_aligned();
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      const Keep keep = may_drop(kFeatures) ? shared_.keep[f][role_thread()]
                                            : Keep(p_.dropout, PhiloxKey{}, Site{});
      centre_gradient(p_, statistics, keep, gradient[f]);
    }
    if constexpr (!may_drop(kFeatures)) weights_ready().sync_aligned();
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
#pragma unroll
      for (int i = 0; i < kQueries / 2; i += 4) {
        const float4 factor = shared_.factors[f][i / 4][role_thread()];
        float* x = &gradient[f].x[i];
        x[0] *= factor.x, x[1] *= factor.y, x[2] *= factor.z, x[3] *= factor.w;
      }
      ds[f] = cuda::pack<T>(gradient[f]);
    }
  }

  __device__ __forceinline__ void load_queries(int stage, Step step) {
    const Sequence& sequence = work_.sequence;
    const auto query = [&](int offset) { return walk_.streamed(step.head, step.tile, offset); };
    load_walked_tile<kRoleThreads, Shape>(shared_.stages[stage].q,
                                          query_rows<T>(p_, p_.q, sequence, step.head, 0), query);
    load_walked_tile<kRoleThreads, Shape>(
        shared_.stages[stage].dout, output_rows<T>(p_, p_.dout, sequence, step.head, 0), query);
    if (const auto slot = static_cast<int>(threadIdx.x); slot < kQueries) {
      shared_.statistics[stage].load_async(buffers_, sequence, step.head,
                                           query(slot / 16 * 16) + slot % 16, slot);
    }
  }

  __device__ __forceinline__ void load_values(int key,
                                              cuda::PackedFragment<T, kDim>& values) const {
    const auto v = value_rows<T>(p_, p_.v, work_.sequence, work_.head / buffers_.parts, key);
#pragma unroll
    for (int i = 0; i < kDim / 2; i += 2) {
      const int own_row = lane_row() + 8 * half_of(i), column = lane_column() + column_of(i);
      values.block[i / 8].x[i / 2 % 4] =
          own_row < v.rows && column < v.columns
              ? *reinterpret_cast<const uint32_t*>(v.data + own_row * v.stride + column)
              : 0;
    }
  }

  // dQ, for the warps that take it.

  struct NoShare {};

  template <bool kTakesDq>
  __device__ __forceinline__ auto share_of_dq(const Place& site) const {
    if constexpr (kTakesDq) {
      return Dq(p_, buffers_, site, pair_, shared_.k, shared_.ds);
    } else {
      return NoShare{};
    }
  }

  // sums += left . right, during which any share is added to the site's dq. done() comes before
  // the slow release of a semaphore.
  template <class Share, class Done>
  __device__ __forceinline__ void multiply_add(Sums& sums, const PackedScores& left,
                                               const cuda::Tile<T, kQueries, kDim>& right,
                                               const Share& dq, const Place& site,
                                               const Done& done) const {
    if constexpr (std::is_same_v<Share, Dq>) {
      in_order(site, [&] {
        dq.add_during_product(sums, left, right);
        done();
      });
    } else {
      cuda::multiply_add<Sum::kDownRows>(
          sums, [&](int f, int at) { return left[f].block[at / 16]; }, right);
      done();
    }
  }

  __device__ __forceinline__ void add_last_dq(const Place& site) const {
    const Dq dq = share_of_dq<true>(site);
    in_order(site, [&] { dq.add(); });
  }

  // In a deterministic call, add() waits for this tile's turn at the site's dq. Neighbouring
  // queries have one semaphore for the step. Gathered ones have one for each slot.
  template <class Add>
  __device__ __forceinline__ void in_order(const Place& site, const Add& add) const {
    const auto with_own_semaphore = [&](const auto& body) {
      if (site.head < 0 || pair_ >= (Shape::kGathers ? kQueries / kSlot : 1)) return;
      const int query = site.column_at(Shape::kGathers ? kSlot * pair_ : 0);
      if (query < site.sequence.q_length)
        body(buffers_.semaphore(site.sequence, site.head, query), query);
    };
    if (p_.deterministic) [[unlikely]] {
      with_own_semaphore([&](const int32_t* semaphore, int query) {
        cuda::acquire_semaphore(
            semaphore, Shape::kGathers
                           ? table_.rank(site.head, site.listed_at(kSlot * pair_))
                           : earlier_visitors<kKeys>(p_.band, site.sequence, query, work_.tile));
      });
      dq_warps().sync();
    }
    add();
    if (p_.deterministic) [[unlikely]] {
      dq_warps().sync();
      with_own_semaphore([&](int32_t* semaphore, int /*query*/) {
        if (lane_index() == 0) cuda::release_semaphore(semaphore);
      });
    }
  }

  const BackwardProblem& p_;
  const GradientBuffers& buffers_;
  const GatherTable& table_;
  Shared& shared_;
  Work work_;
  KeyWalk<Shape> walk_;
  int warp_, pair_;
};

}  // namespace fastattn::attention
