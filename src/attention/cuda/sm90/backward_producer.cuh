// The producer of a block of attention's backward pass on Hopper, and the start of the block.
#pragma once

#include "attention/cuda/sm90/backward_block.cuh"

namespace fastattn::attention {

// Where a step's queries lie. The leader needs a buffer half a step after it comes back, so this is
// ready before.
template <class Block>
struct QuerySource {
  using Shape = Block::Shape;
  static constexpr int kEach = Shape::kQueries / 32;  // of a lane's statistics

  cuda::Box q, dout, out{};
  const float* lse = nullptr;  // the caller's
  uint32_t index;              // of the lane's first statistics
  int left;                    // queries from there on

  // From the head's first query. With gathered tiles, each slot's lanes then move on their own.
  __device__ __forceinline__ QuerySource(const BackwardSm90Params& params, const Sequence& sequence,
                                         int head) {
    const auto locate = [&](const cuda::SequenceMap& map) {
      const cuda::Box box =
          cuda::locate(map, {sequence.batch, head, sequence.q_start, sequence.q_length}, 0);
      return Block::kMaps ? box : box.uniform();
    };
    const int own = Shape::kGathers ? offset() % kSlot : offset();
    q = locate(params.q), dout = locate(params.dout);
    index = static_cast<uint32_t>(params.buffers.index(sequence, head, own));
    left = sequence.q_length - own;
    if (kMayWorkAlone<Shape>) {
      out = locate(params.out);
      lse = params.problem.lse.row<float>(sequence.batch, sequence.q_start + own, head);
    }
  }

  // Of the lane's first statistics in a tile.
  static __device__ __forceinline__ int offset() { return lane_index() * kEach; }

  [[nodiscard]] __device__ __forceinline__ QuerySource moved(const BackwardSm90Params& params,
                                                             int queries) const {
    QuerySource to = *this;
    to.q = q.moved(queries), to.dout = dout.moved(queries), to.out = out.moved(queries);
    to.index += queries, to.left -= queries;
    cuda::pin(to.index);
    if (kMayWorkAlone<Shape>) {
      to.lse += queries * params.problem.lse.token_stride;
      cuda::pin_address(to.lse);
    }
    return to;
  }
};

template <class Block>
class BackwardProducer {
 public:
  using Shape = Block::Shape;
  using Params = Block::Params;
  using Shared = Block::Shared;
  using Walk = Block::Walk;

  static __device__ __forceinline__ void produce(const Params& params, Shared& shared) {
    uint32_t ticket = blockIdx.x, step = 0, key_step = 0;
    Work found;
    for (bool exists = begin_work(params, ticket, found); exists; ++key_step) {
      const Walk walk = Block::walk_of(params, found);
      walk.prefetch(found.head * params.problem.group, 0);
      HeadScout scout(params, found, walk.steps);
      HeadStep first{};
      if constexpr (Block::kMaps) first = scout.next(params, found, walk.steps);
      // A lone buffer of keys comes back late, so the other wait goes first.
      const auto begin_tile = [&](const Work& own) {
        if (Block::has_background(params))
          shared.background.begin_tile(params, own, ticket, key_step);
      };
      if (Shape::kStages == 1) begin_tile(found);
      load_keys(params, shared, found, walk, first, key_step);
      if (Block::loads_early(params) && !Block::is_alone(params)) cuda::wait_for_previous_kernel();
      // This warp has few registers.
      const Work& work = shared.work[shared.key_ring.stage(key_step)];
      if (Shape::kStages > 1) begin_tile(work);

      const bool goes_on =
          Shape::kTakesSequences && Block::is_direct(params, work.sequence) && work.tile > 0;
      // Small tiles are over before a late draw would be. Others need the balance that it gives.
      const bool draws_early = Shape::kGathers ? walk.steps.end <= 8 : Shape::kResident > 1;
      NextTicket next(Schedule{}, ticket);
      if (draws_early && !goes_on) next = NextTicket(params.schedule, ticket);
      if constexpr (Block::kMaps) {
        stream_mapped(params, shared, work, walk, scout, first, step);
      } else {
        stream_queries(params, shared, work, walk, step);
      }
      if (goes_on) {
        found = {work.sequence, work.head, work.tile - 1};
        continue;
      }
      if (!draws_early) next = NextTicket(params.schedule, ticket);
      if (Block::has_background(params)) report_sums(params, shared, key_step);
      ticket = next.get();
      exists = begin_work(params, ticket, found);
    }
    if (Block::has_background(params)) shared.background.end();
    announce(shared, key_step, {{}, 0, -1}, {}, false);
    if (Shape::kSelfContained) {
      cuda::Barrier& full = shared.query_ring.acquire(step);
      if (lane_index() == 0) shared.spare_statistics.order(step).rows = -1, full.arrive();
      full.arrive();
    }
  }

 private:
  static constexpr int kQueries = Shape::kQueries, kKeys = Shape::kKeys;
  using Source = QuerySource<Block>;

  static __device__ __forceinline__ bool begin_work(const Params& params, uint32_t ticket,
                                                    Work& work) {
    if (!find_work(params.schedule, ticket, work)) return false;
    if (Shape::kTakesSequences && Block::is_direct(params, work.sequence))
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
        const Step step = scout_.next(params.map, work, head_, steps.end,
                                      !Block::is_direct(params, work.sequence));
        if (step.exists() || ++head_ == params.buffers.first_head(work.head + 1))
          return {step, head_};
      }
    }

   private:
    TileScout<true> scout_;
    int head_;
  };

  // Waits for the buffers of the block's nth tile of keys, and gives the barrier for their data.
  static __device__ __forceinline__ cuda::Barrier& announce(Shared& shared, uint32_t n,
                                                            const Work& work, HeadStep first,
                                                            bool has_data) {
    cuda::Barrier& full = shared.key_ring.acquire(n);
    __syncwarp();
    if (lane_index() == 0) {
      shared.work[shared.key_ring.stage(n)] = work;
      if (Block::kMaps) shared.first[shared.key_ring.stage(n)] = first;
      full.arrive_expecting(has_data ? sizeof shared.k[0] + sizeof shared.v[0] : 0);
    }
    __syncwarp();
    return full;
  }

  // After tile n's loads. A tile's sums are complete when the keys of the next have come back.
  static __device__ __forceinline__ void report_sums(const Params& params, Shared& shared,
                                                     uint32_t n) {
    if (n < 2) return;
    if (Shape::kStages == 2) shared.key_ring.acquire(n + 1);
    shared.background.end_tile(params.background, n - 2);
  }

  // With a map, a tile without steps needs no keys.
  static __device__ __forceinline__ void load_keys(const Params& params, Shared& shared,
                                                   const Work& work, const Walk& walk,
                                                   HeadStep first, uint32_t n) {
    const Sequence& sequence = work.sequence;
    const cuda::SequenceSpan keys{sequence.batch, work.head / params.buffers.parts,
                                  sequence.k_start, sequence.k_length};
    const int offset = Shape::kGathers ? lane_index() * (kKeys / 32) : 0, own = walk.owned(offset);
    const cuda::Box k = cuda::locate(params.k, keys, own), v = cuda::locate(params.v, keys, own);
    const bool has_data = !Block::kMaps || first.step.exists();
    cuda::Barrier& full = announce(shared, n, work, first, has_data);
    if (has_data && issues(offset, Walk::run(params.problem, kKeys))) {
      const uint32_t stage = shared.key_ring.stage(n);
      cuda::load_box(shared.k[stage], offset, params.k, k, full, cuda::Use::kLast);
      cuda::load_box(shared.v[stage], offset, params.v, v, full, cuda::Use::kLast);
    }
    __syncwarp();
  }

  // Whether the lane that has a tile's tokens from `offset` copies a run of them.
  static __device__ __forceinline__ bool issues(int offset, int run) {
    return Shape::kGathers ? (offset & (run - 1)) == 0 : cuda::is_elected();
  }

  static __device__ __forceinline__ void stream_queries(const Params& params, Shared& shared,
                                                        const Work& work, const Walk& walk,
                                                        uint32_t& step) {
    // The previous tile of keys has left the statistics. After one step they would not be ready.
    const bool are_known = Shape::kSelfContained && walk.steps.end - walk.steps.begin > 1 &&
                           (work.tile + 1) * kKeys < work.sequence.k_length;
#pragma unroll 1
    for (int head = Block::first_head(params, work.head),
             end = Block::first_head(params, work.head + 1);
         head < end; ++head) {
      Source source(params, work.sequence, head);
      if constexpr (Shape::kGathers) {
        const ListedSlot* slots = walk.slots(head, 0);
        cuda::pin_address(slots);
#pragma unroll 1
        for (int left = walk.steps.end; left > 0; --left, slots += Walk::kSlots, ++step) {
          cuda::prefetch_line(slots + Walk::kSlots);
          const int query = slots[Source::offset() / kSlot].start;
          load_queries(params, shared, work, source.moved(params, query), step, false, [&] {
            const auto* words = reinterpret_cast<const int32_t*>(slots);
            if (lane_index() < sizeof shared.slots[0] / 4)
              cuda::copy_async<4>(cuda::shared_address(shared.slots[step % 2]) + 4 * lane_index(),
                                  words + lane_index(), true);
          });
        }
      } else {
        source = source.moved(params, walk.streamed(head, walk.steps.begin, 0));
#pragma unroll 1
        for (int tile = walk.steps.begin; tile < walk.steps.end; ++tile, ++step) {
          load_queries(params, shared, work, source, step, are_known, [] {});
          source = source.moved(params, -kQueries);
        }
      }
    }
  }

  static __device__ __forceinline__ void stream_mapped(const Params& params, Shared& shared,
                                                       const Work& work, const Walk& walk,
                                                       HeadScout& scout, HeadStep own,
                                                       uint32_t& step) {
#pragma unroll 1
    for (; own.step.exists(); ++step) {
      const HeadStep next = scout.next(params, work, walk.steps);
      const Source source =
          Source(params, work.sequence, own.head).moved(params, own.step.tile() * kQueries);
      load_queries(params, shared, work, source, step, false, [&] {
        if (lane_index() == 0) shared.next[step % 2] = next;
      });
      own = next;
    }
  }

  // attach() adds what travels with the queries.
  template <class Attach>
  static __device__ __forceinline__ void load_queries(const Params& params, Shared& shared,
                                                      const Work& work, const Source& source,
                                                      uint32_t step, bool are_known,
                                                      const Attach& attach) {
    const BackwardProblem& p = params.problem;
    const bool alone = Block::is_alone(params) && !are_known;
    const cuda::Use use = Shape::kTakesSequences && Block::rounds_dq(params, work)
                              ? cuda::Use::kLast
                              : cuda::Use::kAny;
    const int offset = Source::offset(), start = Shape::kGathers ? offset : 0;

    cuda::Barrier& full = shared.query_ring.acquire(step);
    attach();
    if (lane_index() == 0) {
      if (Shape::kSelfContained)
        shared.spare_statistics.order(step) = {source.index, alone ? max(source.left, 0) : 0};
      full.arrive_expecting(sizeof shared.q[0] + (alone ? 2 : 1) * sizeof shared.dout[0]);
    }
    if (issues(offset, Walk::run(p, kQueries))) {
      cuda::load_box(shared.q[step % 2], start, params.q, source.q, full, use);
      cuda::load_box(shared.dout[step % 2], start, params.dout, source.dout, full, use);
      if constexpr (kMayWorkAlone<Shape>) {
        if (alone) {
          cuda::load_box(Block::out_tile(shared, step), 0, params.out, source.out, full,
                         Shape::kSelfContained ? cuda::Use::kLast : use);
        }
      }
    }
    // These come last, for they would hold up the larger copies.
    auto& statistics = shared.statistics[step % 2];
    if (alone) {
#pragma unroll
      for (int i = 0; i < Source::kEach; ++i)
        statistics.load_lse_async(source.lse + i * p.lse.token_stride, i < source.left, offset + i);
    } else {
      statistics.template load_async<Source::kEach>(params.buffers, source.index, source.left,
                                                    offset);
    }
    full.arrive_after_copies();
    __syncwarp();
  }
};

// Calls consume(shared, warp) in the consumers' warps.
template <class Block, class Consume>
__device__ __forceinline__ void run_backward_block(const BackwardSm90Params& params,
                                                   const Consume& consume) {
  using Roles = Block::Roles;
  using Producer = BackwardProducer<Block>;
  constexpr int kWorkers = kBackgroundWarps<typename Block::Shape>;
  auto& shared = cuda::dynamic_shared<typename Block::Shared>();
  if (threadIdx.x == 0) {
    shared.key_ring.initialize(1, Roles::kConsumerWarps);
    shared.query_ring.initialize(1 + 32, Roles::kConsumerWarps);  // the tiles, and each lane
    if (Block::may_be_ordered(params)) {
      for (auto& held : shared.semaphores) held.initialize();
    }
    if (Block::has_background(params)) shared.background.initialize();
    if (Block::is_alone(params)) {
      for (cuda::Barrier& barrier : shared.statistics_complete) barrier.initialize(4);
      if (Block::Shape::kSelfContained) shared.spare_statistics.initialize();
      cuda::prefetch(params.out);
    }
    cuda::fence_async_proxy();
    cuda::prefetch(params.q);
    cuda::prefetch(params.k);
    cuda::prefetch(params.v);
    cuda::prefetch(params.dout);
    cuda::prefetch(params.dq);
    cuda::prefetch(params.dk);
    cuda::prefetch(params.dv);
  }
  __syncthreads();
  if (!Block::loads_early(params) || cuda::warp_index() != Roles::kConsumerWarps) {
    cuda::wait_for_previous_kernel();
    cuda::release_next_kernel();
  }
  const auto assist = [&](int spare) {
    if (Block::has_background(params)) {
      shared.background.template run<Block::kKeys>(params, spare, kWorkers);
    } else if (Roles::kShiftsRegisters && Block::may_be_ordered(params) && spare < 2) {
      shared.semaphores[spare].assist();
    } else if constexpr (Block::Shape::kSelfContained) {
      for (uint32_t step = 0;; ++step) {
        shared.query_ring.wait(step);
        if (!shared.spare_statistics.complete(params.buffers, shared.statistics[step % 2],
                                              Block::out_tile(shared, step), shared.dout[step % 2],
                                              step, spare))
          return;
      }
    }
  };
  if (Block::kThreads > Roles::kThreads && cuda::warp_index() > Roles::kConsumerWarps)
    return assist(0);
  Roles::run([&] { Producer::produce(params, shared); }, [&](int warp) { consume(shared, warp); },
             assist);
}

}  // namespace fastattn::attention
