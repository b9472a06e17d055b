// How the decoding kernel's warps share a batch.
//
// A step is 16 keys for 16 rows, and a row is one query of one of a key head's query heads. All the
// steps of one key head lie end to end, and are cut into equal parts, one for a warp. So the card
// is full whatever the lengths, and the warps of one part read a page's heads together.
#pragma once

#include "attention/problem.h"
#include "cuda/ptx/warp.cuh"
#include "shared/schedule.h"

namespace fastattn::attention {

inline constexpr int kDecodeRows = 16, kDecodeKeys = 16;

// A sequence's steps: for each 16 rows, a run through all its tiles of keys.
struct DecodeShare {
  Sequence sequence;  // with no queries if it is not this kernel's
  int32_t first_tile, tiles;
  int32_t faulty;
  int64_t start;
};

// A run that lies in several parts leaves a result from each, for a second kernel to merge. A part
// has at most two such: one that it continues, and one that it begins.
struct DecodeBuffers {
  DecodeShare* shares;  // [B]
  int64_t* part_steps;
  float* out;      // [parts][2][Hkv][16][kDim], not normalised
  float2* totals;  // for each of those rows, its softmax's peak and sum

  static __device__ __forceinline__ int64_t slot(const ForwardProblem& p, int part, bool begins,
                                                 int kv_head) {
    return ((2 * int64_t{part} + (begins ? 1 : 0)) * p.kv_heads + kv_head) * kDecodeRows;
  }
};

struct DecodeParams {
  ForwardProblem problem;
  DecodeBuffers buffers;
  int32_t parts, most_queries;
  FaultSink faults;
};

__device__ __forceinline__ int64_t steps_of(const ForwardProblem& p, const DecodeShare& share) {
  return int64_t{share.tiles} * ceil_div(share.sequence.q_length * p.group, kDecodeRows);
}

// A warp calls visit(share, fault) with a sequence in each lane, 32 at a time. Returns all the
// steps.
template <class Visit>
__device__ __forceinline__ int64_t scan_shares(const DecodeParams& params, const Visit& visit) {
  const ForwardProblem& p = params.problem;
  int64_t total = 0;
  int32_t highest = 0;
#pragma unroll 1
  for (int first = 0; first < p.batch; first += 32) {
    const int batch = min(first + cuda::lane_index(), p.batch - 1);
    if (p.queries.ragged) highest = cuda::lanes_running_max(max(highest, p.queries.entry(batch)));
    const Placement q = place(p.queries, batch, highest), k = place(p.keys, batch, 0);
    highest = __shfl_sync(cuda::kAllLanes, highest, 31);

    DecodeShare share{{first + cuda::lane_index(), q.start, q.length, 0, k.length},
                      0,
                      0,
                      k.fault.rule != Rule::kNone ? 1 : 0,
                      0};
    // Where the queries have a table, an earlier kernel has dealt with the faults.
    if (share.sequence.batch >= p.batch || q.length > params.most_queries ||
        (share.faulty != 0 && p.queries.table != nullptr))
      share.sequence.q_length = 0;
    const Range tiles = covering_tiles<kDecodeKeys>(p.seen_keys(share.sequence));
    share.first_tile = tiles.begin;
    share.tiles = max(tiles.end - tiles.begin, 1);
    const int64_t steps = steps_of(p, share);
    share.start = total + cuda::lanes_before_sum(steps);
    total = __shfl_sync(cuda::kAllLanes, share.start + steps, 31);
    visit(share, k.fault);
  }
  return total;
}

}  // namespace fastattn::attention
