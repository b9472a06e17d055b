// Attention backward on Hopper for heads of up to 128. Each warpgroup owns 64 keys. Scores are
// computed transposed, so P and dS feed dV and dK from registers; only dS passes through shared
// memory, for dQ.
//
// Two warpgroups take turns to publish their dS, so that one's exponentials run under the other's
// products. The first is half a step ahead, so its share of dQ is always that of the step before.
#pragma once

#include "attention/cuda/common/score_gradient.cuh"
#include "attention/cuda/sm90/dq_writer.cuh"
#include "cuda/ptx/mma.cuh"

namespace fastattn::attention {

template <class T, class Shape, Variant kVariant>
class NarrowBackwardSm90 {
 public:
  static constexpr int kDim = Shape::kDim, kQueries = Shape::kQueries, kGroups = Shape::kKeys / 64;
  static constexpr bool kStaggers = kGroups == 2;
  // With room for two tiles of keys, the leader may still owe dQ to one when it begins the next.
  // The code for that pays only where tiles have few steps.
  static constexpr bool kChains = kStaggers && Shape::kStages == 2 && Shape::kTakesSequences;
  // The warpgroups share a step's dQ by rows where it has 128, and otherwise by columns.
  static constexpr bool kSplitsRows = kQueries == 128;
  static constexpr int kDqColumns = kSplitsRows ? kDim : kDim / kGroups;
  static_assert(kGroups <= 2 && (kQueries == 64 || (kSplitsRows && kStaggers)));
  // Short sequences spend much of their time on steps that they fill by half or less.
  static constexpr bool kHalves = Shape::kTakesSequences && kDim == 64 && !may_add_bias(kVariant);
  using Block = BackwardSm90Block<Shape, kVariant, kGroups, kDqColumns, 128>;
  using Params = Block::Params;
  using Shared = Block::Shared;
  static constexpr int kThreads = Block::Roles::kThreads;

  static __device__ __forceinline__ void run(const Params& params) {
    Block::run(params, [&](Shared& shared, int warp) {
      NarrowBackwardSm90(params, shared, warp).consume();
    });
  }

 private:
  __device__ __forceinline__ NarrowBackwardSm90(const Params& params, Shared& shared, int warp)
      : params_(params),
        p_(params.problem),
        shared_(shared),
        warp_(warp),
        key_(dropout_key<kVariant>(params.problem.dropout)),
        writer_(params, shared, warp) {}

  __device__ __forceinline__ void consume() {
    DqPart owed;
    for (uint32_t key_turn = 0;; ++key_turn) {
      const uint32_t stage = shared_.key_ring.stage(key_turn);
      shared_.key_ring.wait(key_turn);
      const Work work = shared_.work[stage];
      const bool ends = cuda::uniform(work.tile) < 0;
      if (ends) {
        if (kChains && owed.exists()) settle(stage ^ 1, owed);
        break;
      }
      auto walk = Block::walk_of(params_, work);
      walk.make_uniform();
      // After a single step, the buffer would go back too late for the tile after this.
      if (kChains && owed.exists() && (walk.steps.end - walk.steps.begin) * p_.group < 2)
        settle(stage ^ 1, owed);
      const int first_head = cuda::uniform(work.head) * p_.group;

      const int q_length = cuda::uniform(work.sequence.q_length);
      auto site = walk.site(work.sequence, first_head, 16 * warp_);
      const Range clear = Block::unmasked_queries(p_.band, site.sequence, site.row);
      Fragment<kDim> dk{}, dv{};
      uint32_t owed_stage = kChains && owed.exists() ? stage ^ 1 : stage;
#pragma unroll 1
      for (; site.head < first_head + p_.group; ++site.head) {
        if (walk.steps.begin < walk.steps.end)
          shared_.bias[warp_].start(p_, site, walk.streamed(site.head, walk.steps.begin, 0));
#pragma unroll 1
        for (int tile = walk.steps.begin; tile < walk.steps.end; ++tile, ++turn_) {
          walk.move(site, tile);
          const bool has_next = tile + 1 < walk.steps.end;
          if (kHalves && q_length - site.column_at(0) <= kQueries / 2) {
            step<kHalves ? kQueries / 2 : kQueries>(site, clear, stage, has_next, dk, dv, owed,
                                                    owed_stage);
          } else {
            step<kQueries>(site, clear, stage, has_next, dk, dv, owed, owed_stage);
          }
          if (owed_stage != stage) release_keys(owed_stage);
          owed_stage = stage;
        }
      }
      if (!leads()) owed = {};
      if (!kChains || !owed.exists()) settle(stage, owed);

      const float factor = Block::template without_gain<T>(params_, site.sequence, work.head);
      dk.scale(p_.scale * factor);
      if constexpr (may_drop(kVariant) || Block::template kMayGain<T>)
        dv.scale(p_.dropout.keep_scale * factor);
      writer_.send_keys(params_.dk, site.sequence, work.head, site.row, dk, 0);
      writer_.send_keys(params_.dv, site.sequence, work.head, site.row, dv, kDim / 64);
    }
    writer_.finish();
  }

  // Takes the first kColumns queries. The rest of dS is then stale, as is its dQ, which is not
  // sent.
  template <int kColumns, class Place>
  __device__ __forceinline__ void step(const Place& site, Range clear, uint32_t stage,
                                       bool has_next, Fragment<kDim>& dk, Fragment<kDim>& dv,
                                       DqPart& owed, uint32_t owed_stage) {
    const auto& q = shared_.q[turn_ % 2];
    const auto& dout = shared_.dout[turn_ % 2];
    const auto own_part = [&] { return DqPart::of(site, dq_row() + 16 * (warp_ & 3)); };
    const auto fetch_sums = [&] {
      writer_.fetch_sums(owed_stage, leads() ? owed : own_part(), dq_column());
    };
    // Early, the fetch has longer to arrive. With dropout, it would hold up the random numbers.
    constexpr bool kFetchesLate = kVariant == Variant::kDropout;

    Fragment<kColumns> scores, gradient;
    shared_.query_ring.wait(turn_);
    start_statistics();
    cuda::start_product<T>(scores, Block::along_rows(shared_.k[stage], 64 * group()),
                           Block::along_rows(q));
    cuda::start_product<T>(gradient, Block::along_rows(shared_.v[stage], 64 * group()),
                           Block::along_rows(dout));
    if constexpr (!kFetchesLate) fetch_sums();
    const KeepBits<kVariant, true, kColumns> keep(p_.dropout, key_, site);
    if (Block::is_alone(params_)) shared_.statistics_complete[turn_ % 2].wait(turn_ / 2 % 2);
    const LargeRows large = Block::large_rows(params_, shared_, turn_, stage);
    cuda::finish_products<1>(scores);
    const auto await_gradient = [&] {
      // This returns at once. Its loop keeps ptxas from moving the next wait above the
      // exponentials, which are meant to run under the second product.
      shared_.query_ring.wait(turn_);
      cuda::finish_products<0>(gradient);
    };
    differentiate_scores<T>(p_, site, clear, shared_.statistics[turn_ % 2], large, keep, scores,
                            gradient, shared_.bias[warp_], await_gradient);
    if constexpr (may_add_bias(kVariant)) {
      if (has_next) shared_.bias[warp_].start(p_, site, site.column - kQueries);
    }

    auto weights = keep.template pack_kept<T>(scores);
    auto ds = cuda::pack<T>(gradient);
    if constexpr (kFetchesLate) fetch_sums();
    if (kStaggers && (!leads() || owed.exists())) await_other_group();
    cuda::start_accumulate<T>(dv, weights, Block::down_rows(dout));
    cuda::store_fragment(shared_.ds[turn_ % 2], 16 * warp_, 0, ds);
    cuda::fence_async_proxy();
    if (!leads()) cuda::named_barrier_sync(3, cuda::kWarpgroupThreads);

    // Where the leader owes nothing, it discards the product.
    Fragment<kDqColumns> dq;
    start_dq(dq, owed_stage);
    cuda::start_accumulate<T>(dk, ds, Block::down_rows(q));
    if constexpr (kStaggers) cuda::named_barrier_arrive(2 - group(), 2 * cuda::kWarpgroupThreads);
    const DqPart part = leads() ? owed : own_part();
    owed = own_part();
    writer_.end_turn(owed_stage);
    writer_.take_turn(owed_stage, part, dq_column());
    cuda::finish_products<1>(dv, dq);
    writer_.emit(owed_stage, part, dq_column(), dq);
    cuda::finish_products<0>(dk);
    shared_.query_ring.release(turn_);
  }

  // The first warpgroup computes them for both.
  __device__ __forceinline__ void start_statistics() {
    if constexpr (kMayWorkAlone<Shape>) {
      if (!params_.alone || group() != 0) return;
#pragma unroll
      for (int first = 0; first < kQueries; first += 64) {
        complete_statistics<T>(shared_.statistics[turn_ % 2], Block::out_tile(shared_, turn_),
                               shared_.dout[turn_ % 2], first + 16 * warp_);
      }
      __syncwarp();
      if (lane_index() == 0) shared_.statistics_complete[turn_ % 2].arrive();
    }
  }

  // Ends a tile of keys, with what the leader owes of the last step's dQ.
  __device__ __forceinline__ void settle(uint32_t stage, DqPart& owed) {
    if (kStaggers && owed.exists()) {
      Fragment<kDqColumns> dq;
      writer_.fetch_sums(stage, owed, dq_column());
      await_other_group();
      start_dq(dq, stage);
      writer_.end_turn(stage);
      writer_.take_turn(stage, owed, dq_column());
      cuda::finish_products<0>(dq);
      writer_.emit(stage, owed, dq_column(), dq);
    }
    owed = {};
    writer_.end_turn(stage);
    release_keys(stage);
  }

  __device__ __forceinline__ void release_keys(uint32_t stage) {
    __syncwarp();
    shared_.key_ring.release(stage);
  }

  __device__ __forceinline__ void start_dq(Fragment<kDqColumns>& dq, uint32_t stage) const {
    const auto& ds = shared_.ds[(turn_ - (leads() ? 1 : 0)) % 2];
    cuda::start_product<T>(dq, Block::down_rows(ds, dq_row()),
                           Block::down_rows(shared_.k[stage], dq_column()));
  }

  __device__ __forceinline__ void await_other_group() const {
    cuda::named_barrier_sync(1 + group(), 2 * cuda::kWarpgroupThreads);
  }
  [[nodiscard]] __device__ __forceinline__ int group() const { return warp_ >> 2; }
  [[nodiscard]] __device__ __forceinline__ bool leads() const { return kStaggers && group() == 0; }
  [[nodiscard]] __device__ __forceinline__ int dq_row() const {
    return kSplitsRows ? 64 * group() : 0;
  }
  [[nodiscard]] __device__ __forceinline__ int dq_column() const {
    return kSplitsRows ? 0 : kDqColumns * group();
  }

  const Params& params_;
  const BackwardProblem& p_;
  Shared& shared_;
  int warp_;
  PhiloxKey key_;
  DqWriter<T, Block> writer_;
  uint32_t turn_ = 0;  // query tiles so far
};

// A warp completes the 16 entries from `row`, whose lse is still the caller's.
template <class T, class Tile>
__device__ __forceinline__ void complete_statistics(QueryStatistics<Tile::kRows>& statistics,
                                                    const Tile& out, const Tile& dout, int row) {
  // Delta is the diagonal of dO.Ot, which the tensor cores give in the fewest instructions.
  Fragment<16> products[1] = {};
  cuda::multiply_add<T, cuda::Sum::kAlongRows>(
      products, [&](int, int at) { return cuda::load_left<cuda::Sum::kAlongRows>(dout, row, at); },
      out, row);
  if (lane_row() / 2 != lane_column() / 2) return;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = row + lane_row() + 8 * half;
    const float* pair = &products[0].x[6 * half];
    statistics.delta[query] = lane_row() % 2 == 0 ? pair[0] : pair[1];
    statistics.lse[query] = base_2_lse(statistics.lse[query], cuda::kDtype<T>, 0);
  }
}

}  // namespace fastattn::attention
