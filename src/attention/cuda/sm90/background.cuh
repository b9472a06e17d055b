// Backward's first and last pass, in the spare warps of its main kernel: see Background.
//
//   spare warps   prepare heads in order, ahead of the blocks    wait: summed, round a head's dq
//   producer      wait: prepared, load tile n's queries          add tile n - 2 to summed
//   consumers     ... give tile n - 1's keys back, once tile n - 2's additions are complete
//
// Nobody waits for a block that may not have started: tiles to prepare are drawn, so a block's own
// warps would get to all of them, which are all due while its producer waits; and the wait to round
// ends with the block.
#pragma once

#include "attention/cuda/common/query_passes.cuh"
#include "attention/cuda/common/query_tiles.h"
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/grid.cuh"

namespace fastattn::attention {

// In shared memory. Params has the problem, the schedule, the buffers, the tiles and the
// background.
template <class T, int kDepth>
class BackgroundPasses {
 public:
  // By one thread.
  __device__ __forceinline__ void initialize() { ending_ = due_ = 0, unreported_ = kNoHead; }

  // By the producer, before it loads the queries of its nth tile of keys.
  template <class Params>
  __device__ __forceinline__ void begin_tile(const Params& params, const Work& work,
                                             uint32_t ticket, uint32_t n) {
    const int index = work.sequence.batch * params.problem.kv_heads + work.head;
    if (cuda::lane_index() == 0) heads_[n % 4] = index;
    const int32_t* prepared = params.background.prepared + index;
    const int tiles = ceil_div(work.sequence.q_length, QueryTiles::kRows) * params.problem.group;
    if (!__all_sync(cuda::kAllLanes, cuda::try_semaphore(prepared, tiles))) {
      write(due_, INT32_MAX);
      cuda::acquire_semaphore(prepared, tiles);
    }
    write(due_, params.background.due(static_cast<int32_t>(ticket)));
    cuda::fence_global_async_proxy();
  }
  // By the producer, once the keys of the tile after the nth have come back.
  __device__ __forceinline__ void end_tile(const Background& background, uint32_t n) {
    report(background, heads_[n % 4]);
  }
  // By the producer, when the block has no more work.
  __device__ __forceinline__ void end() { write(ending_, 1); }

  // By each spare warp. kKeys are a tile's.
  template <int kKeys, class Params>
  __device__ __forceinline__ void run(const Params& params, int spare, int spares) {
    const int clearers = params.background.is_paced() ? 1 : 0, rounders = spares - clearers;
    if (clearers == 0 || spare == rounders) prepare(params, works_[spare]);
    if (spare < rounders) round<kKeys>(params, works_[spare], blockIdx.x * rounders + spare);
  }

 private:
  static constexpr int kHalf = QueryTiles::kRows / 2, kNoHead = -1;

  // The work lies in shared memory, for these warps have few registers.
  static __device__ __forceinline__ bool find(const QueryTiles& tiles, int index, Work& work) {
    Work found;
    if (!tiles.find(index, found)) return false;
    __syncwarp();
    if (cuda::lane_index() == 0) work = found;
    __syncwarp();
    return true;
  }
  static __device__ __forceinline__ int first_query(const Work& work) {
    return work.tile * QueryTiles::kRows;
  }
  static __device__ __forceinline__ int end_query(const Work& work) {
    return min((work.tile + 1) * QueryTiles::kRows, work.sequence.q_length);
  }
  static __device__ __forceinline__ int counter_of(const BackwardProblem& p, const Work& work) {
    return work.sequence.batch * p.kv_heads + work.head / p.group;
  }

  // An acquiring load would empty L1 each time.
  static __device__ __forceinline__ int peek(const volatile int32_t* counter) {
    return cuda::uniform(*counter);
  }
  // For the work's queries from `offset`.
  template <int kRows = QueryTiles::kRows, class Params>
  static __device__ __forceinline__ auto passes(const Params& params, const Work& work,
                                                int offset = 0) {
    __syncwarp();
    return QueryPasses<T, kRows, kDepth>(params.problem, params.buffers, work.sequence, work.head,
                                         first_query(work) + offset);
  }

  template <class Params>
  __device__ __forceinline__ void prepare(const Params& params, Work& work) {
    const Background& background = params.background;
    while (goes_on(background)) {
      if (background.is_paced() && peek(background.drawn) >= read(due_)) {
        __nanosleep(300);
        continue;
      }
      const int drawn = cuda::lane_index() == 0 ? atomicAdd(background.drawn, 1) : 0;
      if (!find(params.queries, background.first + cuda::uniform(drawn), work)) return;
      if (first_query(work) >= end_query(work)) continue;
      if (!background.is_paced()) passes(params, work).prefetch_outputs();
      if (!params.buffers.is_direct(work.sequence)) passes(params, work).clear_sums();
#pragma unroll 1
      for (int offset = 0; offset < QueryTiles::kRows && !background.is_paced(); offset += kHalf)
        passes<kHalf>(params, work, offset).find_statistics();
      cuda::fence_global_async_proxy();
      __syncwarp();
      if (cuda::lane_index() == 0)
        cuda::release_semaphore(background.prepared + counter_of(params.problem, work));
    }
  }

  // A tile that is cut short is left whole to the last pass.
  template <int kKeys, class Params>
  __device__ __forceinline__ void round(const Params& params, Work& work, int worker) {
    const Background& background = params.background;
    for (int done = 0; find(params.queries, worker + done * background.workers, work);) {
      if (first_query(work) < end_query(work) && !params.buffers.is_direct(work.sequence)) {
        const int32_t* summed = background.summed + counter_of(params.problem, work);
        const int tiles = params.schedule.list != nullptr ? ceil_div(work.sequence.k_length, kKeys)
                                                          : params.schedule.alike.tiles;
        while (peek(summed) != tiles) {
          if (!goes_on(background)) return;
          __nanosleep(1000);
        }
        cuda::acquire_semaphore(summed, tiles);
        passes(params, work).prefetch_sums();
#pragma unroll 1
        for (int offset = 0; offset < QueryTiles::kRows; offset += kHalf) {
          if (!goes_on(background)) return;
          passes<kHalf>(params, work, offset).round_sums();
        }
        if (background.is_paced()) passes(params, work).discard_sums();
      }
      ++done;
      if (cuda::lane_index() == 0) background.rounded[worker] = done;
    }
  }

  // Adds the unreported tile, if any, to its head's count, and leaves `next` in its place. That
  // stalls a warp for a trip to L2, so the producer does it only where no spare warp has.
  __device__ __forceinline__ void report(const Background& background, int next = kNoHead) {
    if (cuda::lane_index() == 0) {
      if (const int head = cuda::exchange_in_block(unreported_, next); head != kNoHead) {
        cuda::fence_global_async_proxy();
        cuda::release_semaphore(background.summed + head);
      }
    }
    __syncwarp();
  }
  // What a spare warp does between steps. False once the block is ending.
  __device__ __forceinline__ bool goes_on(const Background& background) {
    if (read(unreported_) != kNoHead) report(background);
    return read(ending_) == 0;
  }

  // The producer's words to the spare warps.
  static __device__ __forceinline__ void write(int& word, int value) {
    if (cuda::lane_index() == 0) atomicExch(&word, value);
  }
  static __device__ __forceinline__ int read(int& word) {
    return cuda::uniform(cuda::lane_index() == 0 ? atomicOr(&word, 0) : 0);
  }

  Work works_[3];
  int heads_[4];  // the counters' places, for the latest tiles of keys
  int unreported_, due_, ending_;
};

}  // namespace fastattn::attention
