// Attention backward on Hopper. A persistent block owns a tile of keys, 64 to a warpgroup, and
// streams the queries of every head that uses them. Scores are computed transposed, so P and dS
// feed dV and dK from registers; only dS passes through shared memory, for dQ.
//
// Two warpgroups take turns to publish their dS, so that one's exponentials run under the other's
// products. The first is half a step ahead, so its share of dQ is always that of the step before.
//
// In a direct sequence one block takes all the tiles of keys, last to first. A part of dQ is stored
// by the first of them to visit it and rounded by tile 0, so no other kernel touches the sums.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/roles.cuh"
#include "cuda/tma.cuh"
#include "cuda/turnstile.cuh"
#include "cuda/wgmma.cuh"
#include "kernels/attention/score_gradient.cuh"
#include "kernels/attention/staged_bias.cuh"
#include "kernels/attention/walks.cuh"

namespace fastattn::attention {

struct BackwardSm90Params {
  cuda::SequenceMap q, k, v, dout;
  BackwardProblem problem;
  Schedule schedule;
  GatherTable table;
  GradientBuffers buffers;
};

template <class T, class Shape, Variant kVariant>
class BackwardSm90 {
 public:
  static constexpr int kDim = Shape::kDim, kQueries = Shape::kQueries, kKeys = Shape::kKeys;
  // Where dK and dV would not fit in registers, two warpgroups compute the scores of the same keys
  // and halve the features. Each then has all of dS, so they take no turns.
  static constexpr bool kSharesKeys = kDim > 128, kStaggers = kKeys == 128;
  static constexpr int kGroups = kSharesKeys || kStaggers ? 2 : 1;
  static constexpr int kOwnColumns = kSharesKeys ? kDim / 2 : kDim;
  static_assert(kKeys == 64 || (kStaggers && !kSharesKeys));
  // The warpgroups share a step's dQ by rows where it has 128, and otherwise by columns.
  static constexpr bool kSplitsRows = kQueries == 128;
  static constexpr int kDqShare = kSplitsRows ? kDim : kDim / kGroups;
  // With the largest heads, shared memory has room to stage only so many columns at a time.
  static constexpr int kDqColumns = kSharesKeys ? 32 : kDqShare,
                       kStagedColumns = kSharesKeys ? 64 : kDim;
  // The later half of dQ's pieces then leaves under the next step's scores, if registers allow.
  static constexpr bool kDefersPieces = kSharesKeys && kVariant == Variant::kPlain;
  static constexpr int kSlab = GradientBuffers::kSlab;
  static constexpr bool kTakesSequences = Shape::kTakesSequences;
  static_assert(!kTakesSequences || !(kSharesKeys || Shape::kGathers));
  static_assert(kQueries == 64 || (kQueries == 128 && kStaggers));
  using Roles = cuda::Roles<kGroups, Shape::kResident, Shape::kGathers ? 40 : 24>;
  static constexpr int kThreads = Roles::kThreads;
  using Params = BackwardSm90Params;
  using Walk = KeyWalk<Shape>;

  // A warp's own way out to global memory.
  union Staging {
    float sums[kDqColumns / kSlab][16 * kSlab];
    cuda::Tile<16, kStagedColumns> rows;
  };

  struct Shared {
    cuda::Tile<kKeys, kDim> k[Shape::kStages], v[Shape::kStages];
    cuda::Tile<kQueries, kDim> q[2], dout[2];
    cuda::Tile<kKeys, kQueries> ds[2];
    Staging staging[Roles::kConsumerWarps];
    BiasStage<kVariant, true, kQueries> bias[Roles::kConsumerWarps];
    QueryStatistics<kQueries> statistics[2];
    int32_t* held_turn[Roles::kConsumerWarps];
    cuda::Ring<Shape::kStages> key_ring;
    cuda::Ring<2> query_ring;
    Work work[Shape::kStages];  // travels with the keys; a negative tile ends the block
  };

  static __device__ __forceinline__ void run(const Params& params) {
    Shared& shared = cuda::dynamic_shared<Shared>();
    if (threadIdx.x == 0) {
      shared.key_ring.initialize(1, Roles::kConsumerWarps);
      shared.query_ring.initialize(1 + 32, Roles::kConsumerWarps);  // the tiles, and each lane
      cuda::fence_async_proxy();
      cuda::prefetch(params.q);
      cuda::prefetch(params.k);
      cuda::prefetch(params.v);
      cuda::prefetch(params.dout);
    }
    __syncthreads();
    cuda::wait_for_previous_kernel();
    cuda::release_next_kernel();
    Roles::run([&] { produce(params, shared); },
               [&](int warp) { BackwardSm90(params, shared, warp).consume(); });
  }

 private:
  // A warp's 16 queries of a step's dQ.
  struct DqPart {
    int head, query;
  };
  static constexpr int kNoQuery = INT32_MAX;

  template <class Tile>
  static __device__ __forceinline__ auto along_rows(const Tile& tile, int first_row = 0) {
    return cuda::along_rows(tile, first_row).lean();
  }
  template <class Tile>
  static __device__ __forceinline__ auto down_rows(const Tile& tile, int first_column) {
    return cuda::down_rows(tile, first_column).lean();
  }

  static __device__ __forceinline__ bool is_direct(const Params& params, const Sequence& sequence) {
    return !Shape::kGathers && params.buffers.is_direct(sequence);
  }
  static __device__ __forceinline__ bool rounds_dq(const Params& params, const Work& work) {
    return is_direct(params, work.sequence) && (!kTakesSequences || work.tile == 0);
  }
  static __device__ __forceinline__ Walk walk_of(const Params& params, const Work& work) {
    Walk walk(params.problem, params.table, work);
    // A tile that writes dq directly must write all of it, seen or not.
    if constexpr (!Shape::kGathers) {
      if (rounds_dq(params, work))
        walk.steps = Walk::steps_over(covering_tiles<kQueries>({0, work.sequence.q_length}));
    }
    return walk;
  }

  static __device__ __forceinline__ bool begin_work(const Params& params, uint32_t ticket,
                                                    Work& work) {
    if (!find_work(params.schedule, ticket, work)) return false;
    if (kTakesSequences && is_direct(params, work.sequence))
      work.tile = (work.sequence.k_length - 1) / kKeys;
    return true;
  }

  static __device__ __forceinline__ void produce(const Params& params, Shared& shared) {
    const BackwardProblem& p = params.problem;
    const bool leader = lane_index() == 0;
    uint32_t ticket = blockIdx.x, turn = 0;
    Work work;
    bool found = begin_work(params, ticket, work);
    for (uint32_t key_turn = 0;; ++key_turn) {
      const uint32_t stage = shared.key_ring.stage(key_turn);
      cuda::Barrier& keys_full = shared.key_ring.acquire(key_turn);
      __syncwarp();
      if (!found) {
        if (leader) {
          shared.work[stage].tile = -1;
          keys_full.arrive();
        }
        return;
      }
      const Sequence& sequence = work.sequence;

      const Walk walk = walk_of(params, work);
      walk.prefetch(work.head * p.group, 0);
      if (leader) {
        shared.work[stage] = work;
        keys_full.arrive_expecting(2 * sizeof shared.k[0]);
      }
      const auto key = [&](int offset) { return walk.owned(offset); };
      const cuda::SequenceSpan keys{sequence.batch, work.head, sequence.k_start, sequence.k_length};
      cuda::load_tile(shared.k[stage], params.k, keys, Walk::run(p, kKeys), key, keys_full);
      cuda::load_tile(shared.v[stage], params.v, keys, Walk::run(p, kKeys), key, keys_full);

#pragma unroll 1
      for (int head = work.head * p.group; head < (work.head + 1) * p.group; ++head) {
#pragma unroll 1
        for (int tile = walk.steps.begin; tile < walk.steps.end; ++tile, ++turn) {
          const auto query = [&](int offset) { return walk.streamed(head, tile, offset); };
          walk.prefetch(head, tile + 1);
          cuda::Barrier& full = shared.query_ring.acquire(turn);
          if (leader) full.arrive_expecting(2 * sizeof shared.q[0]);
          const cuda::SequenceSpan queries{sequence.batch, head, sequence.q_start,
                                           sequence.q_length};
          cuda::load_tile(shared.q[turn % 2], params.q, queries, Walk::run(p, kQueries), query,
                          full);
          cuda::load_tile(shared.dout[turn % 2], params.dout, queries, Walk::run(p, kQueries),
                          query, full);
#pragma unroll
          for (int slot = 0; slot < kQueries; slot += 32) {
            shared.statistics[turn % 2].load_async(
                params.buffers, sequence, head,
                query(slot + lane_index() / 16 * 16) + lane_index() % 16, slot + lane_index());
          }
          full.arrive_after_copies();
        }
      }
      if (kTakesSequences && is_direct(params, sequence) && work.tile > 0) {
        --work.tile;
      } else {
        ticket = NextTicket(params.schedule, ticket).get();
        found = begin_work(params, ticket, work);
      }
    }
  }

  __device__ __forceinline__ BackwardSm90(const Params& params, Shared& shared, int warp)
      : params_(params),
        p_(params.problem),
        shared_(shared),
        warp_(warp),
        key_(dropout_key<kVariant>(params.problem.dropout)) {}

  __device__ __forceinline__ void consume() {
    if (lane_index() == 0) shared_.held_turn[warp_] = nullptr;
    for (uint32_t key_turn = 0;; ++key_turn) {
      const uint32_t stage = shared_.key_ring.stage(key_turn);
      shared_.key_ring.wait(key_turn);
      const Work work = shared_.work[stage];
      if (cuda::uniform(work.tile) < 0) break;
      Walk walk = walk_of(params_, work);
      walk.make_uniform();
      const int first_head = cuda::uniform(work.head) * p_.group;

      auto site = walk.site(work.sequence, first_head, key_row());
      const Range clear = clear_columns<true>(p_.band, site.sequence, site.row);
      Fragment<kOwnColumns> dk{}, dv{};
      DqPart owed{0, kNoQuery};
      if (takes_sequence()) {  // the previous tile's sums come first
        cuda::wait_for_bulk_writes();
        __syncwarp();
      }
#pragma unroll 1
      for (; site.head < first_head + p_.group; ++site.head) {
        if (walk.steps.begin < walk.steps.end)
          shared_.bias[warp_].start(p_, site, walk.streamed(site.head, walk.steps.begin, 0));
#pragma unroll 1
        for (int tile = walk.steps.begin; tile < walk.steps.end; ++tile, ++turn_) {
          walk.move(site, tile);
          step(site, clear, stage, tile + 1 < walk.steps.end, dk, dv, owed);
        }
      }
      if ((kStaggers || kDefersPieces) && owed.query != kNoQuery) pay_dq(stage, owed);
      __syncwarp();
      shared_.key_ring.release(key_turn);
      if (takes_turns()) hand_on_turn(nullptr);

      dk.scale(p_.scale);
      if constexpr (may_drop(kVariant)) dv.scale(p_.dropout.keep_scale);
      auto& rows = free_staging().rows;
#pragma unroll
      for (int c = 0; c < kOwnColumns; c += kStagedColumns) {
        const auto store = [&](const Rows& to, const Fragment<kOwnColumns>& sums) {
          cuda::store_rows(
              key_rows<T>(p_, to, site.sequence, work.head, site.row, own_column() + c),
              columns_from(sums, c), rows, 0);
        };
        store(p_.dk, dk);
        store(p_.dv, dv);
      }
    }
  }

  template <class Place>
  __device__ __forceinline__ void step(const Place& site, Range clear, uint32_t stage,
                                       bool has_next, Fragment<kOwnColumns>& dk,
                                       Fragment<kOwnColumns>& dv, DqPart& owed) {
    const auto& q = shared_.q[turn_ % 2];
    const auto& dout = shared_.dout[turn_ % 2];

    Fragment<kQueries> scores, gradient;
    Fragment<kDqColumns> piece;
    const auto start_piece = [&](int index) {
      start_dq(piece, stage, dq_column() + index * kDqColumns);
    };
    const auto emit_piece = [&](int index) {
      emit_dq(stage, owed, dq_column() + index * kDqColumns, piece);
    };
    shared_.query_ring.wait(turn_);
    if constexpr (kDefersPieces) start_piece(2);
    cuda::start_product<T>(scores, along_rows(shared_.k[stage], key_row() / 64 * 64),
                           along_rows(q));
    cuda::start_product<T>(gradient, along_rows(shared_.v[stage], key_row() / 64 * 64),
                           along_rows(dout));
    const auto own_part = [&] {
      return DqPart{site.head, site.column_at(dq_row() + 16 * (warp_ & 3))};
    };
    fetch_sums(stage, leads() ? owed : own_part());
    const KeepBits<kVariant, true, kQueries> keep(p_.dropout, key_, site);
    if constexpr (kDefersPieces) {
      cuda::finish_products<2>(piece);
      emit_piece(2);
      start_piece(3);
    }
    cuda::finish_products<kDefersPieces ? 2 : 1>(scores);
    const auto await_gradient = [&] {
      // This returns at once. Its loop keeps ptxas from moving the next wait above the
      // exponentials, which are meant to run under the second product.
      shared_.query_ring.wait(turn_);
      cuda::finish_products<kDefersPieces ? 1 : 0>(gradient);
    };
    differentiate_scores<T>(p_, site, clear, shared_.statistics[turn_ % 2], keep, scores, gradient,
                            shared_.bias[warp_], await_gradient);
    if constexpr (may_add_bias(kVariant)) {
      if (has_next) shared_.bias[warp_].start(p_, site, site.column - kQueries);
    }

    auto weights = keep.template pack_kept<T>(scores);
    auto ds = cuda::pack<T>(gradient);
    if (kStaggers && (!leads() || owed.query != kNoQuery)) await_other_group();
    cuda::start_accumulate<T>(dv, weights, down_rows(dout, own_column()));
    if constexpr (kDefersPieces) {
      cuda::finish_products<1>(piece);
      emit_piece(3);
    }
    if constexpr (kSharesKeys) sync_group();
    cuda::store_fragment(shared_.ds[kSharesKeys ? group() : turn_ % 2], key_row(), 0, ds);
    cuda::fence_async_proxy();
    if (!leads()) sync_group();

    // In its first step the leader owes nothing, and discards the product.
    Fragment<kDqColumns> dq;
    start_dq(dq, stage, dq_column());
    cuda::start_accumulate<T>(dk, ds, down_rows(q, own_column()));
    if constexpr (kStaggers) cuda::named_barrier_arrive(2 - group(), 2 * cuda::kWarpgroupThreads);
    const DqPart part = leads() ? owed : own_part();
    owed = own_part();
    take_turn(stage, part);
    cuda::finish_products<1>(dv, dq);
    emit_dq(stage, part, dq_column(), dq);
    if constexpr (kSharesKeys) start_piece(1);
    cuda::finish_products<kSharesKeys ? 1 : 0>(dk);
    shared_.query_ring.release(turn_);
    if constexpr (kSharesKeys) {
      cuda::finish_products<0>(piece);
      emit_piece(1);
      if constexpr (!kDefersPieces) pay_dq(stage, owed);
    }
  }

  // What the last step left of its dQ.
  __device__ __forceinline__ void pay_dq(uint32_t stage, DqPart owed) {
    Fragment<kDqColumns> dq;
    if (leads()) {
      fetch_sums(stage, owed);
      await_other_group();
      start_dq(dq, stage, dq_column());
      take_turn(stage, owed);
      cuda::finish_products<0>(dq);
      emit_dq(stage, owed, dq_column(), dq);
    }
#pragma unroll 1
    for (int column = 2 * kDqColumns; column < kDqShare; column += kDqColumns) {
      start_dq(dq, stage, dq_column() + column);
      cuda::finish_products<0>(dq);
      emit_dq(stage, owed, dq_column() + column, dq);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool leads() const { return kStaggers && group() == 0; }
  __device__ __forceinline__ void sync_group() const {
    cuda::named_barrier_sync(kSharesKeys ? 3 + group() : 3, cuda::kWarpgroupThreads);
  }
  // The warp's part of dK and dV.
  [[nodiscard]] __device__ __forceinline__ int key_row() const {
    return 16 * (kSharesKeys ? warp_ & 3 : warp_);
  }
  [[nodiscard]] __device__ __forceinline__ int own_column() const {
    return kSharesKeys ? kOwnColumns * group() : 0;
  }
  __device__ __forceinline__ void await_other_group() const {
    cuda::named_barrier_sync(1 + group(), 2 * cuda::kWarpgroupThreads);
  }
  [[nodiscard]] __device__ __forceinline__ int dq_row() const {
    return kSplitsRows ? 64 * group() : 0;
  }
  [[nodiscard]] __device__ __forceinline__ int dq_column() const {
    return kSplitsRows ? 0 : kDqShare * group();
  }

  __device__ __forceinline__ void start_dq(Fragment<kDqColumns>& dq, uint32_t stage,
                                           int column) const {
    const auto& ds = shared_.ds[kSharesKeys ? group() : (turn_ - (leads() ? 1 : 0)) % 2];
    cuda::start_product<T>(dq, down_rows(ds, dq_row()), down_rows(shared_.k[stage], column));
  }

  [[nodiscard]] __device__ __forceinline__ bool takes_sequence() const {
    return kTakesSequences && params_.buffers.direct_keys > kKeys;
  }
  // Whether a later tile of keys of a direct sequence has left sums for this query.
  [[nodiscard]] __device__ __forceinline__ bool has_sums(const Work& work, int query) const {
    const int last = min((query & -kQueries) + kQueries, work.sequence.q_length) - 1;
    return takes_sequence() &&
           p_.band.keys(work.sequence, last, last).end > (work.tile + 1) * kKeys;
  }

  // Starts to bring the sums that emit_dq() will round to the staging.
  __device__ __forceinline__ void fetch_sums(uint32_t stage, DqPart part) {
    if (!takes_sequence()) return;
    const Work& work = shared_.work[stage];
    const int rows = work.sequence.q_length - part.query;
    if (work.tile != 0 || rows <= 0 || !has_sums(work, part.query)) return;
#pragma unroll
    for (int slab = 0; slab < kDqColumns / kSlab; ++slab) {
      const float* from =
          params_.buffers.dq_row(work.sequence, part.head, dq_column() / kSlab + slab, part.query) +
          4 * lane_index();
      const uint32_t to =
          cuda::shared_address(shared_.staging[warp_].sums[slab]) + 16 * lane_index();
#pragma unroll
      for (int row = 0; row < 16; row += 4)
        cuda::copy_async<16>(to + row * kSlab * sizeof(float), from + row * kSlab,
                             row + lane_index() / 8 < rows);
    }
  }

  // This reads the work anew, or its addresses would take up registers through the whole loop.
  __device__ __forceinline__ void emit_dq(uint32_t stage, DqPart part, int column,
                                          const Fragment<kDqColumns>& dq) {
    const Work work = shared_.work[stage];
    const int rows = min(work.sequence.q_length - part.query, 16);
    if (rows <= 0) return;
    const auto sums = [&](int slab) {
      return params_.buffers.dq_row(work.sequence, part.head, column / kSlab + slab, part.query);
    };
    if (rounds_dq(params_, work)) {
      round_dq(query_rows<T>(p_, p_.dq, work.sequence, part.head, part.query, column), dq,
               has_sums(work, part.query));
    } else {
      send_dq(sums, rows, dq, !takes_sequence() || has_sums(work, part.query));
    }
  }

  // Where a fragment's elements i and i + 1 lie in their slab.
  static __device__ __forceinline__ uint32_t place_of(int i) {
    return (lane_row() + 8 * half_of(i)) * kSlab +
           GradientBuffers::position(lane_row(), column_of(i)) + lane_column();
  }

  __device__ __forceinline__ void round_dq(const cuda::GlobalTile<T>& to,
                                           Fragment<kDqColumns> total, bool fetched) {
    Staging& staging = free_staging();
    if (kTakesSequences && fetched) {
      cuda::wait_for_own_copies();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kDqColumns / 2; i += 2) {
        const float2 pair =
            *reinterpret_cast<const float2*>(staging.sums[column_of(i) / kSlab] + place_of(i));
        total.x[i] += pair.x, total.x[i + 1] += pair.y;
      }
      __syncwarp();
    }
    total.scale(p_.scale);
    cuda::store_rows(to, total, staging.rows, 0);
  }

  template <class Sums>
  __device__ __forceinline__ void send_dq(const Sums& sums, int rows,
                                          const Fragment<kDqColumns>& dq, bool adds) {
    Staging& staging = free_staging();
#pragma unroll
    for (int i = 0; i < kDqColumns / 2; i += 2)
      cuda::store_shared(cuda::shared_address(staging.sums[column_of(i) / kSlab] + place_of(i)),
                         dq.x[i], dq.x[i + 1]);
    cuda::fence_async_proxy();
    __syncwarp();
    if (lane_index() == 0) {
#pragma unroll
      for (int slab = 0; slab < kDqColumns / kSlab; ++slab)
        cuda::bulk_write(sums(slab), cuda::shared_address(staging.sums[slab]),
                         rows * kSlab * sizeof(float), adds);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool takes_turns() const {
    return !Shape::kGathers && p_.deterministic;
  }
  __device__ __forceinline__ void take_turn(uint32_t stage, DqPart part) {
    if (!takes_turns()) return;
    const auto [sequence, head, tile] = shared_.work[stage];
    if (is_direct(params_, sequence) || part.query >= sequence.q_length) return;
    int32_t* counter =
        params_.buffers.turn(sequence, part.head, part.query) + (dq_column() > 0 ? 1 : 0);
    hand_on_turn(counter);
    cuda::await_turn(counter,
                     earlier_visitors<kKeys>(p_.band, sequence, part.query & -kQueries, tile));
  }
  // The warp holds a turn until its next step, by when its additions have long been made.
  __device__ __forceinline__ void hand_on_turn(int32_t* next) {
    if (lane_index() == 0) {
      cuda::wait_for_bulk_writes();
      if (shared_.held_turn[warp_] != nullptr) cuda::end_turn(shared_.held_turn[warp_]);
      shared_.held_turn[warp_] = next;
    }
    __syncwarp();
  }

  static __device__ __forceinline__ Fragment<kStagedColumns> columns_from(
      const Fragment<kOwnColumns>& sums, int first) {
    Fragment<kStagedColumns> part;
#pragma unroll
    for (int i = 0; i < kStagedColumns / 2; ++i) part.x[i] = sums.x[first / 2 + i];
    return part;
  }

  __device__ __forceinline__ Staging& free_staging() {
    cuda::wait_for_bulk_reads();
    __syncwarp();
    return shared_.staging[warp_];
  }
  [[nodiscard]] __device__ __forceinline__ int group() const { return warp_ >> 2; }

  const Params& params_;
  const BackwardProblem& p_;
  Shared& shared_;
  int warp_;
  PhiloxKey key_;
  uint32_t turn_ = 0;  // query tiles so far
};

}  // namespace fastattn::attention
