// A block of attention's backward pass on Hopper: its shared memory and its producer. The block is
// persistent. It owns a tile of keys, and streams the queries of every head that uses them.
//
// In a direct sequence one block takes all the tiles of keys, last to first. A part of dQ is stored
// by the first of them to visit it and rounded by tile 0, so no other kernel touches the sums.
#pragma once

#include "attention/cuda/common/score_gradient.cuh"
#include "attention/cuda/shapes.h"
#include "attention/cuda/sm90/held_semaphores.cuh"
#include "attention/cuda/sm90/mapped_walk.cuh"
#include "attention/cuda/sm90/staged_bias.cuh"
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/ptx/wgmma.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {

struct BackwardSm90Params {
  cuda::SequenceMap q, k, v, dout, dq, dk, dv;
  cuda::SequenceMap out;  // only if `alone`
  BackwardProblem problem;
  Schedule schedule;
  GatherTable table;
  GradientBuffers buffers;
  bool alone;  // no pass has computed the statistics: see may_work_alone()
  TileMap map;
  BiasSink bias_sink;
};

// With a map, the heads differ in their steps.
struct alignas(8) HeadStep {
  Step step;
  int head;

  [[nodiscard]] __device__ __forceinline__ HeadStep uniform() const {
    return {step.uniform(), cuda::uniform(head)};
  }
};

// Its kGroups warpgroups send dQ out kDqWidth columns at a time, and dK and dV kRowWidth.
template <class T, class TileShape, Features kFeatures, int kGroups, int kDqWidth, int kRowWidth>
struct BackwardSm90Block {
  using Shape = TileShape;
  static constexpr int kDim = Shape::kDim, kQueries = Shape::kQueries, kKeys = Shape::kKeys;
  static constexpr int kDqColumns = kDqWidth, kSlab = GradientBuffers::kSlab;
  static_assert(!(Shape::kTakesSequences && Shape::kGathers));
  static constexpr bool kMaps = (kFeatures & kMapped) != 0;
  // Per-sequence kernels are bound by memory, unless L2 keeps their queries and sums between tiles.
  static constexpr cuda::Use kOnce = Shape::kTakesSequences ? cuda::Use::kLast : cuda::Use::kAny;
  using Roles = cuda::Roles<kGroups, Shape::kResident, Shape::kGathers ? 40 : 24>;
  using Params = BackwardSm90Params;
  using Walk = KeyWalk<Shape>;
  using Bias = BiasStage<T, kDim <= 128 ? kFeatures : kPlain, true, kQueries>;  // as there is room

  // A warp's own way out to global memory.
  union Staging {
    float sums[kDqColumns / kSlab][16 * kSlab];
    cuda::Tile<T, 16, 64> rows[kRowWidth / 64];
  };

  struct Shared {
    cuda::Tile<T, kKeys, kDim> k[Shape::kStages];
    cuda::Tile<T, kKeys, kValueDimOf<Shape>> v[Shape::kStages];
    cuda::Tile<T, kQueries, kDim> q[2];
    cuda::Tile<T, kQueries, kValueDimOf<Shape>> dout[2];
    cuda::Tile<T, kKeys, kQueries> ds[2];
    Staging staging[Roles::kConsumerWarps];
    Bias bias[Roles::kConsumerWarps];
    QueryStatistics<kQueries> statistics[2];
    HeldSemaphores<Roles::kShiftsRegisters> semaphores[kGroups];
    cuda::Ring<Shape::kStages> key_ring;
    cuda::Ring<2> query_ring;
    cuda::Barrier statistics_complete[2];
    Work work[Shape::kStages];  // travels with the keys; a negative tile ends the block
    HeadStep first[Shape::kStages], next[2];  // with a map: travel with the keys and the queries
  };

  // Calls consume(shared, warp) in the consumers' warps.
  template <class Consume>
  static __device__ __forceinline__ void run(const Params& params, const Consume& consume) {
    Shared& shared = cuda::dynamic_shared<Shared>();
    if (threadIdx.x == 0) {
      shared.key_ring.initialize(1, Roles::kConsumerWarps);
      shared.query_ring.initialize(1 + 32, Roles::kConsumerWarps);  // the tiles, and each lane
      if (may_be_ordered(params)) {
        for (auto& held : shared.semaphores) held.initialize();
      }
      if (is_alone(params)) {
        for (cuda::Barrier& barrier : shared.statistics_complete) barrier.initialize(4);
        cuda::prefetch(params.out);
      }
      cuda::fence_async_proxy();
      cuda::prefetch(params.q);
      cuda::prefetch(params.k);
      cuda::prefetch(params.v);
      cuda::prefetch(params.dout);
      cuda::prefetch(params.dk);
      cuda::prefetch(params.dv);
    }
    __syncthreads();
    cuda::wait_for_previous_kernel();
    cuda::release_next_kernel();
    Roles::run([&] { produce(params, shared); }, [&](int warp) { consume(shared, warp); },
               [&](int spare) {
                 if (may_be_ordered(params) && spare < kGroups) shared.semaphores[spare].assist();
               });
  }

  // The per-sequence kernels of several tiles are given only direct ones.
  static __device__ __forceinline__ bool may_be_ordered(const Params& params) {
    return !(Shape::kTakesSequences && kGroups > 1) && params.problem.deterministic;
  }
  static __device__ __forceinline__ bool is_alone(const Params& params) {
    return kMayWorkAlone<Shape> && params.alone;
  }
  // A step's tile of O borrows the last 64 queries' part of its dS. No warp reads that part's
  // earlier dS after it has given back the earlier queries.
  static __device__ __forceinline__ auto& out_tile(Shared& shared, uint32_t step) {
    using Tile = cuda::Tile<T, kQueries, kDim>;
    static_assert(kDim == 64 && kQueries == kKeys);
    return reinterpret_cast<Tile*>(&shared.ds[step % 2])[kQueries / 64 - 1];
  }

  static __device__ __forceinline__ bool is_direct(const Params& params, const Sequence& sequence) {
    return !Shape::kGathers && params.buffers.is_direct(sequence);
  }
  static __device__ __forceinline__ bool rounds_dq(const Params& params, const Work& work) {
    return is_direct(params, work.sequence) && (!Shape::kTakesSequences || work.tile == 0);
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

  static __device__ __forceinline__ auto site_of(const Params& params, const Walk& walk,
                                                 const Work& work, int offset) {
    const int first_head = cuda::uniform(params.buffers.first_head(work.head));
    return with_map<kFeatures, true, kKeys, kQueries>(walk.site(work.sequence, first_head, offset),
                                                      params.map);
  }

  static __device__ __forceinline__ int end_head(const Params& params, const Work& work) {
    return cuda::uniform(params.buffers.first_head(work.head + 1));
  }

  // A consumer's way through the steps of a tile of keys, for each query head.
  template <class Place>
  class Steps {
   public:
    __device__ __forceinline__ Steps(const Params& params, Shared& shared, Place& site, Bias& bias,
                                     uint32_t& step)
        : p_(params.problem), shared_(shared), site_(site), bias_(bias), step_(step) {}

    // Moves the site to each, and calls take(), which calls fetch_ahead() and then release().
    template <class Take>
    __device__ __forceinline__ void for_each(const Walk& walk, uint32_t stage, int end_head,
                                             const Take& take) {
      if constexpr (kMaps) {
        next_ = shared_.first[stage].uniform();
        site_.fetch(p_, next_.head, next_.step, bias_);
#pragma unroll 1
        for (; next_.step.exists(); ++step_) {
          site_.head = next_.head;
          site_.enter(next_.step);
          take();
        }
      } else {
#pragma unroll 1
        for (; site_.head < end_head; ++site_.head) {
          if (walk.steps.begin < walk.steps.end)
            bias_.start(p_, site_, walk.streamed(site_.head, walk.steps.begin, 0));
#pragma unroll 1
          for (int tile = walk.steps.begin; tile < walk.steps.end; ++tile, ++step_) {
            walk.move(site_, tile);
            has_next_ = tile + 1 < walk.steps.end;
            take();
          }
        }
      }
    }

    // Once the step's bias has been read.
    __device__ __forceinline__ void fetch_ahead() {
      if constexpr (kMaps) {
        const HeadStep next = shared_.next[step_ % 2].uniform();
        site_.fetch(p_, next.head, next.step, bias_);
      } else if constexpr (Bias::kExists) {
        if (has_next_) bias_.start(p_, site_, site_.column - kQueries);
      }
    }

    // Gives the step's queries back to the producer.
    __device__ __forceinline__ void release() {
      if constexpr (kMaps) next_ = shared_.next[step_ % 2].uniform();
      shared_.query_ring.release(step_);
    }

   private:
    const ForwardProblem& p_;
    Shared& shared_;
    Place& site_;
    Bias& bias_;
    uint32_t& step_;
    HeadStep next_{};
    bool has_next_ = false;
  };

  template <class Place>
  static __device__ __forceinline__ auto steps_of(const Params& params, Shared& shared, Place& site,
                                                  int warp, uint32_t& step) {
    return Steps<Place>(params, shared, site, shared.bias[warp], step);
  }

  static __device__ __forceinline__ LargeRows large_rows(const Params& params, const Shared& shared,
                                                         uint32_t step, uint32_t stage) {
    return {shared.statistics[step % 2].has_large_rows(), params.buffers,
            shared.work[stage].sequence};
  }

  static constexpr bool kMayGain = std::is_same_v<T, cuda::Half>;
  // Where dS comes from a rounded P, that is this times its size whatever the gain, to stay among
  // fp16's normal numbers.
  static constexpr float kRoundedWeight = kMayGain ? 0x1p14F : 1;
  static __device__ __forceinline__ float without_gain(const Params& params,
                                                       const Sequence& sequence, int kv_head) {
    return kMayGain ? params.buffers.without_gain(params.problem, sequence,
                                                  params.buffers.first_head(kv_head))
                    : 1.0F;
  }

  // Queries past the length are zeros, as are their dO and statistics, so they add nothing unless a
  // bias is read for them.
  static __device__ __forceinline__ Range unmasked_queries(const Band& band,
                                                           const Sequence& sequence, int key) {
    Range clear = clear_queries(band, sequence, key);
    if ((kFeatures & (kBiases | kKeyBias | kAlibi)) == 0 && clear.end == sequence.q_length)
      clear.end = Band::kUnbounded;
    return clear;
  }

  template <class Tile>
  static __device__ __forceinline__ auto along_rows(const Tile& tile, int first_row = 0) {
    return cuda::along_rows(tile, first_row).lean();
  }
  template <class Tile>
  static __device__ __forceinline__ auto down_rows(const Tile& tile, int first_column = 0) {
    return cuda::down_rows(tile, first_column).lean();
  }

 private:
  static __device__ __forceinline__ bool begin_work(const Params& params, uint32_t ticket,
                                                    Work& work) {
    if (!find_work(params.schedule, ticket, work)) return false;
    if (Shape::kTakesSequences && is_direct(params, work.sequence))
      work.tile = (work.sequence.k_length - 1) / kKeys;
    return true;
  }

  // The producer's way to the steps that a map leaves.
  class HeadScout {
   public:
    __device__ __forceinline__ HeadScout(const Params& params, const Work& work, Range steps)
        : scout_(steps), head_(params.buffers.first_head(work.head)) {}

    // A direct sequence's dQ needs every step.
    __device__ __forceinline__ HeadStep next(const Params& params, const Work& work, Range steps) {
      for (;; scout_ = TileScout<true>(steps)) {
        const Step step =
            scout_.next(params.map, work, head_, steps.end, !is_direct(params, work.sequence));
        if (step.exists() || ++head_ == params.buffers.first_head(work.head + 1))
          return {step, head_};
      }
    }

   private:
    TileScout<true> scout_;
    int head_;
  };

  // The tile whose 16 queries from each offset are at query(offset). Lane 0 calls announce() first.
  template <class Query, class Announce>
  static __device__ __forceinline__ void load_queries(const Params& params, Shared& shared,
                                                      const Work& work, int head, uint32_t step,
                                                      const Query& query,
                                                      const Announce& announce) {
    const BackwardProblem& p = params.problem;
    const Sequence& sequence = work.sequence;
    const cuda::Use use = rounds_dq(params, work) ? kOnce : cuda::Use::kAny;
    const cuda::SequenceSpan queries{sequence.batch, head, sequence.q_start, sequence.q_length};
    cuda::Barrier& full = shared.query_ring.acquire(step);
    const auto load_statistics = [&] {
      auto& statistics = shared.statistics[step % 2];
#pragma unroll
      for (int first = 0; first < kQueries; first += 32) {
        const int own = query(first + lane_index() / 16 * 16) + lane_index() % 16,
                  slot = first + lane_index();
        if (is_alone(params)) {
          statistics.load_lse_async(p.lse, sequence, head, own, slot);
        } else {
          statistics.load_async(params.buffers, sequence, head, own, slot);
        }
      }
      full.arrive_after_copies();
    };
    // A few statistics go first, or they would queue behind the tiles. More would hold those up.
    constexpr bool kStatisticsFirst = kQueries == 64 && !Shape::kGathers;
    if constexpr (kStatisticsFirst) load_statistics();
    if (lane_index() == 0) {
      announce();
      full.arrive_expecting(sizeof shared.q[0] +
                            (is_alone(params) ? 2 : 1) * sizeof shared.dout[0]);
    }
    const int run = Walk::run(p, kQueries);
    cuda::load_tile(shared.q[step % 2], params.q, queries, run, query, full, use);
    cuda::load_tile(shared.dout[step % 2], params.dout, queries, run, query, full, use);
    if constexpr (kMayWorkAlone<Shape>) {
      if (params.alone)
        cuda::load_tile(out_tile(shared, step), params.out, queries, kQueries, query, full, use);
    }
    if constexpr (!kStatisticsFirst) load_statistics();
  }

  static __device__ __forceinline__ void produce(const Params& params, Shared& shared) {
    const BackwardProblem& p = params.problem;
    const bool leader = lane_index() == 0;
    uint32_t ticket = blockIdx.x, step = 0;
    Work work;
    bool found = begin_work(params, ticket, work);
    for (uint32_t key_step = 0;; ++key_step) {
      const uint32_t stage = shared.key_ring.stage(key_step);
      if (!found) {
        cuda::Barrier& keys_full = shared.key_ring.acquire(key_step);
        __syncwarp();
        if (leader) {
          shared.work[stage].tile = -1;
          keys_full.arrive();
        }
        return;
      }
      const Sequence& sequence = work.sequence;
      const Walk walk = walk_of(params, work);
      HeadScout scout(params, work, walk.steps);
      HeadStep own{};
      if constexpr (kMaps) own = scout.next(params, work, walk.steps);
      cuda::Barrier& keys_full = shared.key_ring.acquire(key_step);
      __syncwarp();
      const bool goes_on = Shape::kTakesSequences && is_direct(params, sequence) && work.tile > 0;
      // Small tiles are over before a late draw would be.
      constexpr bool kDrawsEarly = kGroups == 1 && !Shape::kGathers;
      const NextTicket early(kDrawsEarly && !goes_on ? params.schedule : Schedule{}, ticket);
      walk.prefetch(work.head * p.group, 0);
      const bool needs_keys = !kMaps || own.step.exists();
      if (leader) {
        shared.work[stage] = work;
        if (kMaps) shared.first[stage] = own;
        keys_full.arrive_expecting(needs_keys ? sizeof shared.k[0] + sizeof shared.v[0] : 0);
      }
      if (needs_keys) {
        const auto key = [&](int offset) { return walk.owned(offset); };
        const cuda::SequenceSpan keys{sequence.batch, work.head / params.buffers.parts,
                                      sequence.k_start, sequence.k_length};
        cuda::load_tile(shared.k[stage], params.k, keys, Walk::run(p, kKeys), key, keys_full,
                        kOnce);
        cuda::load_tile(shared.v[stage], params.v, keys, Walk::run(p, kKeys), key, keys_full,
                        kOnce);
      }

      if constexpr (kMaps) {
#pragma unroll 1
        for (; own.step.exists(); ++step) {
          const HeadStep next = scout.next(params, work, walk.steps);
          load_queries(
              params, shared, work, own.head, step,
              [&](int offset) { return own.step.tile() * kQueries + offset; },
              [&] { shared.next[step % 2] = next; });
          own = next;
        }
      } else {
#pragma unroll 1
        for (int head = params.buffers.first_head(work.head),
                 end = params.buffers.first_head(work.head + 1);
             head < end; ++head) {
#pragma unroll 1
          for (int tile = walk.steps.begin; tile < walk.steps.end; ++tile, ++step) {
            walk.prefetch(head, tile + 1);
            load_queries(
                params, shared, work, head, step,
                [&](int offset) { return walk.streamed(head, tile, offset); }, [] {});
          }
        }
      }
      if (goes_on) {
        --work.tile;
      } else {
        ticket = (kDrawsEarly ? early : NextTicket(params.schedule, ticket)).get();
        found = begin_work(params, ticket, work);
      }
    }
  }
};

}  // namespace fastattn::attention
