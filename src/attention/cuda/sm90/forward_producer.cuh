// The producer of a block of attention's forward pass on Hopper, and the spare warps that help it
// with pages.
#pragma once

#include "attention/cuda/sm90/forward_block.cuh"

namespace fastattn::attention {

template <class T, class Shape, Features kFeatures>
class ForwardProducer {
 public:
  using Block = ForwardSm90Block<T, Shape, kFeatures>;
  using Params = Block::Params;
  using Shared = Block::Shared;
  using Walk = Block::Walk;
  using Route = Block::Route;
  using BiasTile = Block::BiasTile;
  static constexpr int kDim = Block::kDim, kQueries = Block::kQueries, kKeys = Block::kKeys,
                       kGroups = Block::kGroups, kQueryStages = Block::kQueryStages;
  static constexpr bool kMaps = Block::kMaps, kStreamsBias = Block::kStreamsBias,
                        kSplitsPages = Block::kSplitsPages;

  static __device__ __forceinline__ void produce(const Params& params, Shared& shared) {
    const ForwardProblem& p = params.problem;
    uint32_t q_step = 0, step = 0;
    Work work;
    for (uint32_t ticket = blockIdx.x; find_work(params.schedule, ticket, work); ++q_step) {
      // Small tiles are over before a late draw would be. Large ones need the balance that it
      // gives.
      constexpr bool kDrawsEarly = kGroups == 1 && !Shape::kGathers;
      const NextTicket early(kDrawsEarly ? params.schedule : Schedule{}, ticket);
      const Sequence& sequence = work.sequence;

      const Walk walk(p, params.table, work);
      walk.prefetch(work.head, 0);
      hand_to_spares(params, shared, q_step, work);
      TileScout<false> scout(walk.steps);
      Route route{walk.steps.end - walk.steps.begin, {}};
      if constexpr (kMaps) {
        route = {scout.count(params.map, work, walk.steps),
                 scout.next(params.map, work, work.head, walk.steps.end)};
      }
      const cuda::SequenceSpan queries{sequence.batch, work.head, sequence.q_start,
                                       sequence.q_length};
      // A lone buffer comes back only when the work before is over.
      if (kQueryStages == 1 && !Shape::kGathers && q_step > 0 && lane_index() == 0)
        cuda::prefetch_box<kDim>(params.q, cuda::locate(params.q, queries, walk.owned(0)));
      cuda::Barrier& q_full = shared.q_ring.acquire(q_step);
      __syncwarp();
      if (lane_index() == 0) {
        shared.work[q_step % kQueryStages] = work;
        if (kMaps) shared.route[q_step % kQueryStages] = route;
        q_full.arrive_expecting(sizeof shared.q[0]);
      }
      cuda::load_tile(
          shared.q[q_step % kQueryStages], params.q, queries, Walk::run(p, kQueries),
          [&](int offset) { return walk.owned(offset); }, q_full);

      if constexpr (Shape::kCopiesKeys) {
        copy_tiles(p, shared, work, walk.steps, step, 3);
      } else if constexpr (Shape::kGathers) {
        stream_gathered(params, shared, work, walk, step);
      } else if (Block::is_paged(params)) {
        stream_pages<true, !kSplitsPages>(params, shared, work, walk, step);
      } else if constexpr (kMaps) {
        stream_mapped(params, shared, work, scout, route.first, walk.steps.end, step);
      } else {
        stream_tiles(params, shared, work, walk.steps, step);
      }
      step += route.steps;
      __syncwarp();
      ticket = (kDrawsEarly ? early : NextTicket(params.schedule, ticket)).get();
    }
    hand_to_spares(params, shared, q_step, {{}, 0, -1});
    if (Shape::kCopiesKeys) cuda::wait_for_own_copies();
    cuda::Barrier& q_full = shared.q_ring.acquire(q_step);
    __syncwarp();
    if (lane_index() != 0) return;
    shared.work[q_step % kQueryStages].tile = -1;
    q_full.arrive();
  }

  static __device__ __forceinline__ void assist(const Params& params, Shared& shared, int spare) {
    if (!uses_spares(params)) return;
    for (uint32_t q_step = 0, step = 0;; ++q_step) {
      shared.spare_work_ring.wait(q_step);
      const Work work = shared.spare_work[q_step % 2];
      if (work.tile < 0) return cuda::wait_for_own_copies();
      __syncwarp();
      shared.spare_work_ring.release(q_step);
      const Walk walk(params.problem, params.table, work);
      if constexpr (Shape::kCopiesKeys) {
        copy_tiles(params.problem, shared, work, walk.steps, step, spare);
      } else {
        stream_pages<false, true>(params, shared, work, walk, step);
      }
      step += walk.steps.end - walk.steps.begin;
    }
  }

 private:
  static __device__ __forceinline__ bool uses_spares(const Params& params) {
    return Shape::kCopiesKeys || (kSplitsPages && Block::is_paged(params));
  }

  static __device__ __forceinline__ void hand_to_spares(const Params& params, Shared& shared,
                                                        uint32_t q_step, const Work& work) {
    if (!uses_spares(params) || lane_index() != 0) return;
    cuda::Barrier& full = shared.spare_work_ring.acquire(q_step);
    shared.spare_work[q_step % 2] = work;
    full.arrive();
  }

  static __device__ __forceinline__ void copy_tiles(const ForwardProblem& p, Shared& shared,
                                                    const Work& work, Range tiles, uint32_t step,
                                                    int quarter) {
    const int row = quarter * (kKeys / 4), kv_head = work.head / p.group;
#pragma unroll 1
    for (int tile = tiles.begin; tile < tiles.end; ++tile, ++step) {
      const KeyRows<kKeys / 4, kFeatures> rows(p, work.sequence, kv_head, tile * kKeys + row);
      rows.prefetch();
      cuda::Barrier& k_full = shared.k_ring.acquire(step);
      rows.load_keys(shared.k[shared.k_ring.stage(step)], row);
      k_full.arrive_after_loads(rows.converts());
      cuda::Barrier& v_full = shared.v_ring.acquire(step);
      rows.load_values(shared.v[shared.v_ring.stage(step)], row);
      v_full.arrive_after_loads(rows.converts());
    }
  }

  // The warp shares a scheduler with two consumer warps, so every instruction here counts. All of
  // it waits: a lone lane would spin where a whole warp sleeps.
  template <int kOtherBytes = 0, class Ring, class Stages, class Announce>
  static __device__ __forceinline__ cuda::Barrier& load_stage(Ring& ring, Stages& stages,
                                                              uint32_t step,
                                                              const cuda::SequenceMap& map,
                                                              cuda::Box box,
                                                              const Announce& announce) {
    cuda::Barrier& full = ring.acquire(step);
    if (lane_index() == 0) {
      announce();
      full.arrive_expecting(sizeof stages[0] + kOtherBytes);
      cuda::load_box(stages[ring.stage(step)], 0, map, box, full);
    }
    __syncwarp();
    return full;
  }

  static __device__ __forceinline__ cuda::Box locate_keys(const Params& params,
                                                          const cuda::SequenceMap& map,
                                                          const Work& work, int tile) {
    const Sequence& sequence = work.sequence;
    return cuda::locate(
        map,
        {sequence.batch, work.head / params.problem.group, sequence.k_start, sequence.k_length},
        tile * kKeys);
  }

  static __device__ __forceinline__ void stream_tiles(const Params& params, Shared& shared,
                                                      const Work& work, Range tiles,
                                                      uint32_t step) {
    cuda::Box keys = locate_keys(params, params.k, work, tiles.begin),
              values = locate_keys(params, params.v, work, tiles.begin), bias{};
    if constexpr (kStreamsBias) {
      bias = cuda::locate(params.bias, {work.sequence.batch, work.head, 0, work.sequence.q_length},
                          work.tile * kQueries);
    }
#pragma unroll 1
    for (int tile = tiles.begin; tile < tiles.end; ++tile, ++step) {
      [[maybe_unused]] cuda::Barrier& full = load_stage<kStreamsBias ? sizeof(BiasTile) : 0>(
          shared.k_ring, shared.k, step, params.k, keys, [] {});
      if constexpr (kStreamsBias) {
        if (cuda::is_elected())
          cuda::load_box(shared.bias[shared.k_ring.stage(step)], 0, params.bias, bias, full,
                         cuda::Use::kAny, tile * kKeys);
      }
      keys.row += kKeys;
      load_stage(shared.v_ring, shared.v, step, params.v, values, [] {});
      values.row += kKeys;
    }
  }

  static __device__ __forceinline__ void stream_mapped(const Params& params, Shared& shared,
                                                       const Work& work, TileScout<false> scout,
                                                       Step own, int end, uint32_t step) {
    const cuda::Box keys = locate_keys(params, params.k, work, 0),
                    values = locate_keys(params, params.v, work, 0);
#pragma unroll 1
    for (; own.exists(); ++step) {
      const Step next = scout.next(params.map, work, work.head, end);
      const uint32_t row = keys.row + own.tile() * kKeys;
      load_stage(shared.k_ring, shared.k, step, params.k, {row, keys.low, keys.high},
                 [&] { shared.next[shared.k_ring.stage(step)] = next; });
      load_stage(shared.v_ring, shared.v, step, params.v, {row, values.low, values.high}, [] {});
      own = next;
    }
  }

  // Each lane copies one run of a tile, to its rows from `offset`.
  template <class Ring, class Stages>
  static __device__ __forceinline__ void load_runs(Ring& ring, Stages& stages, uint32_t step,
                                                   const cuda::SequenceMap& map, cuda::Box box,
                                                   int offset) {
    cuda::Barrier& full = ring.acquire(step);
    __syncwarp();
    if (lane_index() == 0) full.arrive_expecting(sizeof stages[0]);
    if (offset < kKeys) cuda::load_box(stages[ring.stage(step)], offset, map, box, full);
  }

  // The next keys go before these values, whose buffer is the later one to come free.
  static __device__ __forceinline__ void stream_gathered(const Params& params, Shared& shared,
                                                         const Work& work, const Walk& walk,
                                                         uint32_t step) {
    const int offset = lane_index() * Walk::run(params.problem, kKeys);
    const cuda::Box keys = locate_keys(params, params.k, work, 0),
                    values = locate_keys(params, params.v, work, 0);
    const ListedSlot* slot = walk.slots(work.head, 0) + offset % kKeys / kSlot;
    int key = 0, next = walk.steps.end > 0 ? slot->start : 0;
#pragma unroll 1
    for (int left = walk.steps.end; left >= 0; --left, ++step) {
      const int previous = key;
      key = next;
      if (left > 1) next = (slot += Walk::kSlots)->start;
      if (left > 0) load_runs(shared.k_ring, shared.k, step, params.k, keys.moved(key), offset);
      if (left < walk.steps.end)
        load_runs(shared.v_ring, shared.v, step - 1, params.v, values.moved(previous), offset);
    }
  }

  // In the same order.
  template <bool kLoadsKeys, bool kLoadsValues>
  static __device__ __forceinline__ void stream_pages(const Params& params, Shared& shared,
                                                      const Work& work, const Walk& walk,
                                                      uint32_t step) {
    const ForwardProblem& p = params.problem;
    const int offset = lane_index() * paged_run(p.pages, kKeys);
    cuda::Box values{};
#pragma unroll 1
    for (int tile = walk.steps.begin; tile <= walk.steps.end; ++tile, ++step) {
      const cuda::Box previous = values;
      if (tile < walk.steps.end) {
        const auto [span, row] =
            offset < kKeys ? find_paged_run(p, work.sequence, work.head / p.group,
                                            tile * kKeys + offset, paged_run(p.pages, kKeys))
                           : KeyRun{};
        if (kLoadsValues) values = cuda::locate(params.v, span, row);
        if (kLoadsKeys)
          load_runs(shared.k_ring, shared.k, step, params.k, cuda::locate(params.k, span, row),
                    offset);
      }
      if (kLoadsValues && tile > walk.steps.begin)
        load_runs(shared.v_ring, shared.v, step - 1, params.v, previous, offset);
    }
  }
};

}  // namespace fastattn::attention
