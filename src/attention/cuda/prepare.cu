#include <algorithm>
#include <climits>

#include "attention/cuda/prepare.h"
#include "cuda/fault.cuh"
#include "cuda/launch.cuh"
#include "cuda/numeric.cuh"
#include "cuda/warp.cuh"

namespace fastattn::attention {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / 32;
constexpr int kBuckets = 128;  // four for each power of two

// An output, for the rows that no kernel will write.
struct Blank {
  Rows rows;  // null data: unused
  fastattn_dtype dtype;
  int32_t heads, width;
  Tiling::Axis axis;
  float value;
};

// The first `lists` blocks each build a schedule, and the rest fill.
struct Params {
  ForwardProblem problem;
  TiledSchedule schedules[2];
  int lists;
  Blank blanks[3];
  FaultSink faults;
};

struct PlacedSequence {
  Placement q, k;

  [[nodiscard]] __device__ bool faulty() const {
    return q.fault.rule != Rule::kNone || k.fault.rule != Rule::kNone;
  }
};

// Places sequences in ascending order. Unless the offsets are known to be sorted, that takes a walk
// over all the earlier ones, which is slow but happens only after a fault.
class Placer {
 public:
  __device__ Placer(const ForwardProblem& problem, bool sorted) : p_(problem), sorted_(sorted) {}

  __device__ __forceinline__ PlacedSequence at(int index) {
    if (p_.queries.ragged) {
      if (sorted_) {
        next_ = index;
        highest_q_ = highest_k_ = 0;
      }
#pragma unroll 1
      for (; next_ <= index; ++next_) {
        highest_q_ = max(highest_q_, p_.queries.entry(next_));
        highest_k_ = max(highest_k_, p_.keys.entry(next_));
      }
    }
    return {place(p_.queries, index, highest_q_), place(p_.keys, index, highest_k_)};
  }

 private:
  const ForwardProblem& p_;
  bool sorted_;
  int next_ = 0, highest_q_ = 0, highest_k_ = 0;
};

// If every sequence is good when looked at alone, the offsets are sorted.
__device__ bool all_good(const ForwardProblem& p) {
  Placer placer(p, true);
  bool good = true;
  for (int index = static_cast<int>(threadIdx.x); index < p.batch; index += kThreads) {
    good = !placer.at(index).faulty() && good;
  }
  return __syncthreads_and(good ? 1 : 0) != 0;
}

__device__ void report_first_fault(const Params& params) {
  Placer placer(params.problem, false);
  for (int index = 0; index < params.problem.batch; ++index) {
    const PlacedSequence placed = placer.at(index);
    if (!placed.faulty()) continue;
    cuda::record_fault(params.faults,
                       placed.q.fault.rule != Rule::kNone ? placed.q.fault : placed.k.fault);
    return;
  }
}

// Calls body(sequence, tiles, streamed length, bucket) for the good sequences that have tiles.
// Buckets are in descending order of the streamed length.
template <class Body>
__device__ __forceinline__ void for_each_listed(const ForwardProblem& p, Tiling tiling, bool good,
                                                const Body& body) {
  const bool over_keys = tiling.axis == Tiling::Axis::kKeys;
  Placer placer(p, good);
  for (int index = static_cast<int>(threadIdx.x); index < p.batch; index += kThreads) {
    const PlacedSequence placed = placer.at(index);
    const Sequence sequence{index, placed.q.start, placed.q.length, placed.k.start,
                            placed.k.length};
    const int tiles = ceil_div(over_keys ? sequence.k_length : sequence.q_length, tiling.tile);
    if (placed.faulty() || tiles == 0) continue;
    const int streamed = over_keys ? sequence.q_length : sequence.k_length;
    const int magnitude = (__float_as_int(static_cast<float>(streamed + 1)) >> 21) - 127 * 4;
    body(sequence, tiles, streamed, kBuckets - 1 - magnitude);
  }
}

// A counting sort of the sequences' tiles.
__device__ void build_list(const ForwardProblem& p, const TiledSchedule& job, bool good) {
  __shared__ int counts[kBuckets], cursors[kBuckets];
  const int thread = static_cast<int>(threadIdx.x);
  if (thread < kBuckets) counts[thread] = 0;
  __syncthreads();
  for_each_listed(p, job.tiling, good, [&](const Sequence&, int tiles, int, int bucket) {
    atomicAdd(&counts[bucket], tiles);
  });
  __syncthreads();
  if (thread < 32) {
    constexpr int kEach = kBuckets / 32;
    int own = 0;
    for (int i = 0; i < kEach; ++i) own += counts[thread * kEach + i];
    int cursor = cuda::lanes_before_sum(own);
    for (int i = 0; i < kEach; ++i) {
      cursors[thread * kEach + i] = cursor;
      cursor += counts[thread * kEach + i];
    }
    if (thread == 31) *job.schedule.header = {cursor, 0};
  }
  __syncthreads();
  for_each_listed(
      p, job.tiling, good, [&](const Sequence& sequence, int tiles, int streamed, int bucket) {
        const ListedTile entry{sequence, atomicAdd(&cursors[bucket], tiles), tiles,
                               section_heads(p, job.tiling.axis, streamed, job.schedule.heads)};
        for (int i = 0; i < tiles; ++i) job.schedule.list[entry.first + i] = entry;
      });
}

// The block fills its share, `part` of `parts`, of a range of tokens.
__device__ __noinline__ void fill(const Blank& blank, int batch, Range tokens, float value,
                                  int part, int parts) {
  const Rows& rows = blank.rows;
  const bool chunked = value == 0 && blank.dtype != FASTATTN_DTYPE_FLOAT32 &&
                       blank.width % 8 == 0 && has_aligned_rows(rows);
  const int pieces = chunked ? blank.width / 8 : blank.width;
  for (int token = tokens.begin + part * kWarps + static_cast<int>(threadIdx.x / 32);
       token < tokens.end; token += parts * kWarps) {
    for (int64_t i = cuda::lane_index(); i < int64_t{blank.heads} * pieces; i += 32) {
      const int64_t row = rows.offset(batch, token, static_cast<int>(i / pieces));
      if (chunked) {
        reinterpret_cast<uint4*>(static_cast<uint16_t*>(rows.data) + row)[i % pieces] = {};
      } else {
        cuda::store_float(rows.data, blank.dtype, row + i % pieces * rows.feature_stride, value);
      }
    }
  }
}

__device__ void fill_blanks(const Params& params, bool good, int block, int blocks) {
  const ForwardProblem& p = params.problem;
  // rows_of(is_keys) gives the range for an output of that axis.
  const auto fill_all = [&](int batch, bool faulty, int part, int parts, const auto& rows_of) {
#pragma unroll 1
    for (const Blank& blank : params.blanks) {
      const Range tokens = rows_of(blank.axis == Tiling::Axis::kKeys);
      if (blank.rows.data == nullptr || tokens.begin >= tokens.end) continue;
      fill(blank, batch, tokens, faulty ? nanf("") : blank.value, part, parts);
    }
  };

  if (p.queries.ragged) {
    Placer placer(p, good);
    PlacedSequence first{}, last{};
    if (p.batch > 0) {
      first = placer.at(0);
      last = placer.at(p.batch - 1);
    }
    fill_all(0, false, block, blocks,
             [&](bool keys) { return Range{0, keys ? first.k.start : first.q.start}; });
    fill_all(0, false, block, blocks, [&](bool keys) {
      return keys ? Range{last.k.start + last.k.rows, p.keys.extent}
                  : Range{last.q.start + last.q.rows, p.queries.extent};
    });
    if (good) return;
  }

  // With few sequences, several blocks share each.
  const int parts = max(blocks / max(p.batch, 1), 1);
  Placer placer(p, good);
  for (int unit = block; unit < p.batch * parts; unit += blocks) {
    const PlacedSequence placed = placer.at(unit / parts);
    fill_all(unit / parts, placed.faulty(), unit % parts, parts, [&](bool keys) {
      const Placement own = keys ? placed.k : placed.q;
      return Range{own.start + (placed.faulty() ? 0 : own.length), own.start + own.rows};
    });
  }
}

__global__ void __launch_bounds__(kThreads) prepare_kernel(const __grid_constant__ Params params) {
  cuda::release_next_kernel();
  const int block = static_cast<int>(blockIdx.x);
  if (params.schedules[0].schedule.list == nullptr) {
    ScheduleHeader* header = params.schedules[block].schedule.header;
    if (header != nullptr && threadIdx.x == 0) *header = {};
    return;
  }
  const bool good = all_good(params.problem);
  if (block >= params.lists) {
    fill_blanks(params, good, block - params.lists, static_cast<int>(gridDim.x) - params.lists);
    return;
  }
  build_list(params.problem, params.schedules[block], good);
  if (!good && block == 0 && threadIdx.x == 0) report_first_fault(params);
}

bool prepare(const ForwardProblem& problem, std::initializer_list<TiledSchedule> schedules,
             std::initializer_list<Blank> blanks, const Launch& launch) {
  if (std::ranges::all_of(schedules, [](auto& job) { return job.schedule.header == nullptr; })) {
    return false;
  }
  Params params{problem, {}, static_cast<int>(schedules.size()), {}, launch.faults};
  std::ranges::copy(schedules, params.schedules);
  std::ranges::copy(blanks, params.blanks);
  const int fillers = params.schedules[0].schedule.list != nullptr ? launch.parallelism : 0;
  cuda::launch_kernel<prepare_kernel>({params.lists + fillers, kThreads}, launch.stream, params);
  return true;
}

}  // namespace

TiledSchedule make_schedule(const ForwardProblem& problem, Tiling tiling, WorkspaceCutter& cutter) {
  const bool over_keys = tiling.axis == Tiling::Axis::kKeys;
  const SequenceAxis& axis = over_keys ? problem.keys : problem.queries;
  const int32_t heads = over_keys ? problem.kv_heads : problem.heads;
  const int32_t tiles = ceil_div(axis.max_length, tiling.tile);
  const int64_t capacity = axis.total_rows(problem.batch) / tiling.tile + problem.batch;

  Schedule schedule{};
  schedule.heads = heads;
  schedule.tickets =
      static_cast<int32_t>(std::min(capacity, int64_t{tiles} * problem.batch) * heads);
  // Under a causal mask, late queries and early keys have the most work.
  schedule.last_tile_first = !over_keys;
  auto* const header = cutter.take<ScheduleHeader>(1);
  if (problem.queries.table != nullptr || problem.keys.table != nullptr) {
    schedule.header = header;
    schedule.list = cutter.take<ListedTile>(capacity);
  } else {
    const int32_t streamed = over_keys ? problem.queries.extent : problem.keys.extent;
    if (tiling.persistent && problem.band.bounded()) schedule.header = header;
    // Where all tiles cost the same, the smallest sections use the cache best.
    const int32_t section = problem.band.bounded() ? section_heads(problem, tiling.axis, streamed,
                                                                   problem.batch * heads)
                                                   : 1;
    schedule.alike = {
        {problem.batch, 0, problem.queries.extent, 0, problem.keys.extent}, 0, tiles, section};
  }
  return {tiling, schedule};
}

bool prepare_forward(const ForwardProblem& problem, std::initializer_list<TiledSchedule> schedules,
                     const Launch& launch) {
  constexpr auto kQueries = Tiling::Axis::kQueries;
  return prepare(
      problem, schedules,
      {{problem.out, problem.dtype, problem.heads, problem.head_dim, kQueries, 0},
       {problem.lse, FASTATTN_DTYPE_FLOAT32, problem.heads, 1, kQueries, -cuda::kInfinity}},
      launch);
}

bool prepare_backward(const BackwardProblem& problem,
                      std::initializer_list<TiledSchedule> schedules, const Launch& launch) {
  constexpr auto kQueries = Tiling::Axis::kQueries, kKeys = Tiling::Axis::kKeys;
  return prepare(problem, schedules,
                 {{problem.dq, problem.dtype, problem.heads, problem.head_dim, kQueries, 0},
                  {problem.dk, problem.dtype, problem.kv_heads, problem.head_dim, kKeys, 0},
                  {problem.dv, problem.dtype, problem.kv_heads, problem.head_dim, kKeys, 0}},
                 launch);
}

}  // namespace fastattn::attention
