// How the decoding kernel's warps share a batch.
//
// A step is 16 keys, or 32 of FP8, for 16 rows, and a row is one query of one of a key head's query
// heads. All the steps of one key head lie end to end, and are cut into equal parts, one for a
// warp. So the card is full whatever the lengths, and the warps of one part read a page's heads
// together.
//
// That cut depends on the whole batch. With `batch_invariant`, each run is cut by its own lengths
// into units of many steps, and a part is one unit. Otherwise a unit is a step.
#pragma once

#include "attention/problem.h"
#include "cuda/ptx/warp.cuh"
#include "shared/schedule.h"

namespace fastattn::attention {

inline constexpr int kDecodeRows = 16;
inline constexpr Features kDecodeOptions = kSoftcap | kAlibi | kOddScale | kDrafts;
FASTATTN_PORTABLE constexpr int decode_keys(bool float8) { return float8 ? 32 : 16; }
// A warp that goes on to another run must fill its stages again. A long run counts so many empty
// steps at its end for that.
inline constexpr int kRestartSteps = 3;
// With `batch_invariant`: the units of all a sequence's queries, and the steps that are worth one.
inline constexpr int kMostUnits = 32, kUnitSteps = 32;

// A sequence's steps: for each 16 rows, a run through all its tiles of keys.
struct DecodeShare {
  Sequence sequence;  // with no queries if it is not this kernel's
  int32_t first_tile, tiles;
  int32_t units;  // of a run
  int32_t faulty;
  int64_t start;  // in units
};

// A run that lies in several parts leaves a result from each, for a second kernel to merge. A part
// has at most two such: one that it continues, and one that it begins.
struct DecodeBuffers {
  DecodeShare* shares;  // [B]
  int64_t* part_units;
  float* out;          // rows of kDim floats, not normalised: see slots_of()
  float2* totals;      // for each of those rows, its softmax's peak and sum
  int32_t most_units;  // with `batch_invariant`, in this call
};

struct DecodeParams {
  ForwardProblem problem;
  DecodeBuffers buffers;
  int32_t parts;
  int32_t prefetches;  // see prefetch_keys()
  int32_t most_queries;
  FaultSink faults;
  bool has_options;  // any of kDecodeOptions
};

__device__ __forceinline__ int64_t units_of(const ForwardProblem& p, const DecodeShare& share) {
  return int64_t{share.units} * ceil_div(share.sequence.q_length * p.group, kDecodeRows);
}

// Where the parts of one run leave their results.
struct Slots {
  int64_t first, stride;
  int32_t own_first;  // how far the run's first part lies off that line

  // Of the run's 16 rows, for the part that has `earlier` before it.
  [[nodiscard]] __device__ __forceinline__ int64_t at(int earlier) const {
    return first + earlier * stride + (earlier == 0 ? own_first : 0);
  }
};

// For the run of the 16 rows from `row`, which begins in `part`. The buffers' rows are
// [parts][2][Hkv][16], or with `batch_invariant` [B][Hkv][units][the sequence's rows].
__device__ __forceinline__ Slots slots_of(const DecodeParams& params, const DecodeShare& share,
                                          int kv_head, int row, int part) {
  const ForwardProblem& p = params.problem;
  const int32_t half = p.kv_heads * kDecodeRows;
  if (!p.batch_invariant)
    return {int64_t{2} * half * part + kv_head * kDecodeRows, int64_t{2} * half, half};
  const int64_t rows = int64_t{share.sequence.q_length} * p.group;
  return {int64_t{share.sequence.batch} * params.buffers.most_units * p.heads +
              rows * kv_head * share.units + row,
          rows, 0};
}

// A warp calls visit(share, fault) with a sequence in each lane, 32 at a time. Returns all the
// units.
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
                      0,
                      k.fault.rule != Rule::kNone ? 1 : 0,
                      0};
    // Where the queries have a table, an earlier kernel has dealt with the faults.
    if (share.sequence.batch >= p.batch || q.length > params.most_queries ||
        (share.faulty != 0 && p.queries.table != nullptr))
      share.sequence.q_length = 0;
    Range tiles = covering_tiles<decode_keys(false)>(p.seen_keys(share.sequence));
    if (p.float8_cache) tiles = covering_tiles<decode_keys(true) / decode_keys(false)>(tiles);
    share.first_tile = tiles.begin;
    share.units = share.tiles = max(tiles.end - tiles.begin, 1);
    if (p.batch_invariant) {
      const int most = kMostUnits / max(share.sequence.q_length, 1);
      share.units = ceil_div(share.tiles, max(ceil_div(share.tiles, most), kUnitSteps));
    } else {
      share.units += min(share.tiles / 8, kRestartSteps);
    }
    const int64_t units = units_of(p, share);
    share.start = total + cuda::lanes_before_sum(units);
    total = __shfl_sync(cuda::kAllLanes, share.start + units, 31);
    visit(share, k.fault);
  }
  return total;
}

}  // namespace fastattn::attention
