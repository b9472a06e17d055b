// Attention of a few queries over a paged cache, which is as fast as the cache can be read. Each
// warp works alone, and a second kernel merges what several have left of a row.
#include "attention/cuda/decode/decode.h"
#include "attention/cuda/decode/decoder.cuh"
#include "attention/cuda/decode/prefetch.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kFewestSteps = 4, kShortSteps = 24;
constexpr int kFewestHalved = 32;  // parts, so that rounding leaves few multiprocessors idle
constexpr int kMixedWaves = 2;     // beside a forward kernel, shorter parts end closer to it
constexpr int kMostScanned = 64;   // sequences, among which the merge finds its share ahead of time
constexpr int kNarrow = 32, kMostNarrowRows = 128;  // features, and heads of the whole batch

__device__ __forceinline__ DecodeShare from_lane(const DecodeShare& own, int lane) {
  const auto get = [&](int32_t value) { return __shfl_sync(cuda::kAllLanes, value, lane); };
  const Sequence& s = own.sequence;
  return {{get(s.batch), get(s.q_start), get(s.q_length), 0, get(s.k_length)},
          get(own.first_tile),
          get(own.tiles),
          get(own.units),
          get(own.faulty),
          __shfl_sync(cuda::kAllLanes, own.start, lane)};
}

__device__ __forceinline__ int64_t part_units(const DecodeParams& params, int64_t total) {
  if (params.problem.batch_invariant) return 1;
  return max(ceil_div<int64_t>(total, params.parts), int64_t{kFewestSteps});
}

template <class Warp>
__global__ void __launch_bounds__(32 * Warp::kWarps, Warp::kResident)
    decode_kernel(const __grid_constant__ DecodeParams params) {
  const ForwardProblem& p = params.problem;
  cuda::release_next_kernel();
  const auto warp = static_cast<int>(cuda::grid_thread() / 32);
  const int part = warp / p.kv_heads, kv_head = warp % p.kv_heads;
  if (part >= params.parts) return;
  prefetch_tables(p);
  if (p.queries.table == nullptr) {
    prefetch_keys<typename Warp::Stored>(p, part, params.parts, params.prefetches, kv_head);
    prefetch_queries(p);
  }

  const auto record = [&](const DecodeShare& share, const Fault& fault) {
    if (share.sequence.batch < p.batch) params.buffers.shares[share.sequence.batch] = share;
    const uint32_t faulty =
        __ballot_sync(cuda::kAllLanes, share.faulty != 0 && share.sequence.q_length > 0);
    if (lane_index() + 1 == __ffs(static_cast<int>(faulty)))
      cuda::record_fault(params.faults, fault);
  };
  const auto decode_part = [&](const DecodeShare& own, int64_t begin, int64_t end) {
    const bool meets = max(own.start, begin) < min(own.start + units_of(p, own), end);
    for (uint32_t lanes = __ballot_sync(cuda::kAllLanes, meets); lanes != 0; lanes &= lanes - 1) {
      const DecodeShare share = from_lane(own, __ffs(static_cast<int>(lanes)) - 1);
      int64_t start = share.start;
#pragma unroll 1
      for (int row = 0; row < share.sequence.q_length * p.group && start < end;
           row += kDecodeRows, start += share.units) {
        if (start + share.units <= begin) continue;
        const auto first = static_cast<int>(max(begin - start, int64_t{0})),
                   last = static_cast<int>(min(end - start, int64_t{share.units}));
        const int steps = p.batch_invariant ? ceil_div(share.tiles, share.units) : 1;
        const bool whole = last - first == share.units;
        // A part that continues a run lies where it would if the run had begun in the one before.
        const int earlier = p.batch_invariant ? first : min(first, 1);
        Warp(params, share.sequence, kv_head, row)
            .run({share.first_tile + min(first * steps, share.tiles),
                  share.first_tile + min(last * steps, share.tiles)},
                 whole ? -1 : slots_of(params, share, kv_head, row, part - earlier).at(earlier),
                 share.faulty != 0);
      }
    }
  };
  // The first pass only counts the units. The passes share their code, since fetching it is much of
  // a short call's time. Only with `batch_invariant` may a warp take several parts.
  int64_t each = 0, begin = 0, total = 1;
#pragma unroll 1
  while (begin < total) {
    total = scan_shares(params, [&](const DecodeShare& own, const Fault& fault) {
      if (each == 0 && warp == 0) record(own, fault);
      decode_part(own, begin, begin + each);
    });
    const int next = each == 0 ? part : params.parts;
    if (each == 0) each = part_units(params, total);
    begin += next * each;
  }
  if (cuda::grid_thread() == 0) *params.buffers.part_units = each;
  // So that this kernel's end implies its end. The other blocks make room meanwhile.
  if (warp + 1 == params.parts * p.kv_heads) cuda::wait_for_previous_kernel();
}

// Four features of a row's result over some of its keys, not yet normalised.
struct Partial {
  float peak, weight, out[4];

  __device__ __forceinline__ void add(const Partial& other) {
    const float top = fmaxf(peak, other.peak), shift = top == -cuda::kInfinity ? 0.0F : top;
    const float own = __expf(peak - shift), theirs = __expf(other.peak - shift);
    peak = top;
    weight = weight * own + other.weight * theirs;
#pragma unroll
    for (int i = 0; i < 4; ++i) out[i] = out[i] * own + other.out[i] * theirs;
  }
  __device__ __forceinline__ void add_lane(int apart) {
    const auto get = [&](float value) { return __shfl_xor_sync(cuda::kAllLanes, value, apart); };
    add({get(peak), get(weight), {get(out[0]), get(out[1]), get(out[2]), get(out[3])}});
  }
};

template <int kDim, int kWidth>
constexpr int kMergeThreads = kWidth < kDim ? 256 : 128;

// A block takes kWidth features of one head of one sequence. A small batch has many parts to a row,
// and all that counts is the latency: its blocks are narrow. They rehearse, in a pass that reads
// unfinished results and writes nothing, to have fetched their code.
template <int kDim, int kWidth>
__global__ void __launch_bounds__(kMergeThreads<kDim, kWidth>)
    merge_kernel(const __grid_constant__ DecodeParams params) {
  constexpr int kThreads = kMergeThreads<kDim, kWidth>;
  constexpr int kAcross = kWidth / 4, kTeams = kThreads / kAcross, kCrew = std::max(kAcross, 32);
  const ForwardProblem& p = params.problem;
  const DecodeBuffers& buffers = params.buffers;
  const uint32_t unit = blockIdx.x / (kDim / kWidth);
  const auto batch = static_cast<int>(unit / p.heads), head = static_cast<int>(unit % p.heads);
  const auto team = static_cast<int>(threadIdx.x / kAcross),
             column = static_cast<int>(blockIdx.x % (kDim / kWidth) * kWidth +
                                       threadIdx.x % kAcross * 4);
  cuda::release_next_kernel();
  auto& partials = cuda::dynamic_shared<Partial[kThreads]>();
  DecodeShare share{};
  int64_t each = 0;
  if (kWidth < kDim || p.batch <= kMostScanned) {
    each =
        part_units(params, scan_shares(params, [&](const DecodeShare& own, const Fault& /*fault*/) {
                     if (own.sequence.batch / 32 == batch / 32) share = from_lane(own, batch % 32);
                   }));
  } else {
    cuda::wait_for_previous_kernel();
    share = buffers.shares[batch], each = *buffers.part_units;
  }
#pragma unroll 1
  for (int pass = kWidth < kDim ? -1 : 0; pass < share.sequence.q_length; ++pass) {
    const int query = max(pass, 0);
    const int row = query * p.group + head % p.group;
    const int64_t start = share.start + int64_t{row / kDecodeRows} * share.units;
    const auto first = static_cast<int>(start / each),
               last = static_cast<int>((start + share.units - 1) / each);
    if (first == last || share.sequence.q_length == 0) continue;
    const Slots slots = slots_of(params, share, head / p.group, row & -kDecodeRows, first);
    const int token = share.sequence.q_start + query;
    auto* to = reinterpret_cast<uint2*>(p.out.row<uint16_t>(batch, token, head) + column);
    cuda::pin_address(to);
    if (pass >= 0) cuda::wait_for_previous_kernel();
    Partial sum{-cuda::kInfinity, 0, {}};
#pragma unroll 6
    for (int part = first + team; part <= last; part += kTeams) {
      const int64_t index = slots.at(part - first) + row % kDecodeRows;
      const float4 out =
          __ldcg(reinterpret_cast<const float4*>(buffers.out + index * kDim + column));
      const float2 total = __ldcg(buffers.totals + index);
      sum.add({total.x, total.y, {out.x, out.y, out.z, out.w}});
    }
#pragma unroll
    for (int apart = kAcross; apart < 32; apart *= 2) sum.add_lane(apart);
    __syncthreads();
    partials[threadIdx.x] = sum;
    __syncthreads();
    if (team != 0 || column >= p.value_dim) continue;
#pragma unroll
    for (int other = kCrew; other < kThreads; other += kCrew)
      sum.add(partials[other + threadIdx.x]);
    const WithSink total = with_sink(p.sinks.data != nullptr ? p.sinks[head] : -cuda::kInfinity,
                                     sum.peak, sum.weight == 0 ? 0.0F : __logf(sum.weight));
    if (p.lse.data != nullptr && column == 0 && pass >= 0)
      *p.lse.row<float>(batch, token, head) = total.lse;
    const float factor = sum.weight == 0 ? 0.0F : total.share * cuda::fast_reciprocal(sum.weight);
    const auto pair = [&](int i) {
      const float low = sum.out[i] * factor, high = sum.out[i + 1] * factor;
      return p.dtype == FASTATTN_DTYPE_FLOAT16 ? cuda::pack_pair<cuda::Half>(low, high)
                                               : cuda::pack_pair<cuda::Bfloat>(low, high);
    };
    if (pass >= 0) *to = {pair(0), pair(2)};
  }
  cuda::wait_for_previous_kernel();  // so that this kernel's end implies its end
}

// The units of all a sequence's queries, at most.
int32_t most_units(const ForwardProblem& p) {
  const int64_t each =
      ceil_div(ceil_div(p.keys.max_length, decode_keys(p.float8_cache)), kUnitSteps);
  return static_cast<int32_t>(std::clamp<int64_t>(each * p.queries.max_length, 1, kMostUnits));
}

// As many as fill the multiprocessors' shared memory.
int32_t resident_warps(const ForwardProblem& p) {
  return p.multiprocessors * (1024 / padded_dim(p));
}

// Half of the warps saturate memory if their steps are quick and their runs long. They end closer
// together, and leave less to merge, which a short call notices in any case.
int32_t count_parts(const ForwardProblem& p, bool has_options) {
  const int32_t parts = std::max(resident_warps(p) / std::max(p.kv_heads, 1), 1);
  if (is_mixed_batch(p)) return kMixedWaves * parts;
  if (int64_t{p.queries.max_length} * p.group > kDecodeRows) return parts;
  const bool is_quick =
      padded_dim(p) <= 128 && !has_options && !p.float8_cache && !p.batch_invariant;
  const bool is_short = int64_t{p.batch} * p.keys.max_length <
                        int64_t{parts} * kShortSteps * decode_keys(p.float8_cache);
  const bool halves_well = parts >= kFewestHalved && p.batch <= parts;
  if (is_quick && halves_well) return parts / 2;
  return is_short ? ceil_div(parts, 2) : parts;
}

DecodeBuffers take_buffers(const ForwardProblem& p, WorkspaceCutter& cutter) {
  const int64_t waves = p.queries.max_length > 1 && p.queries.table != nullptr ? kMixedWaves : 1;
  const int64_t rows = !p.batch_invariant
                           ? 2 * waves * std::max(resident_warps(p), p.kv_heads) * kDecodeRows
                       : p.keys.max_length > kUnitSteps * decode_keys(p.float8_cache)
                           ? int64_t{p.batch} * most_units(p) * p.heads
                           : 0;
  return {cutter.take<DecodeShare>(p.batch), cutter.take<int64_t>(1),
          cutter.take<float>(rows * padded_dim(p)), cutter.take<float2>(rows), most_units(p)};
}

template <class T, int kDim, bool kFloat8>
void launch_warps(const DecodeParams& params, bool overlaps, const Launch& launch) {
  using Warp = Decoder<T, kDim, kFloat8>;
  constexpr int kSharedBytes = sizeof(typename Warp::Shared);
  static_assert(kSharedBytes <= kPortableSharedBytes);
  cuda::launch_kernel<decode_kernel<Warp>>(
      {ceil_div<int64_t>(int64_t{params.parts} * params.problem.kv_heads, Warp::kWarps),
       32 * Warp::kWarps, kSharedBytes, overlaps},
      launch.stream, params);
}

template <int kDim, int kWidth>
void launch_merge(const DecodeParams& params, const Launch& launch) {
  constexpr int kThreads = kMergeThreads<kDim, kWidth>;
  const int64_t rows = int64_t{params.problem.batch} * params.problem.heads;
  cuda::launch_kernel<merge_kernel<kDim, kWidth>>(
      {rows * (kDim / kWidth), kThreads, kThreads * sizeof(Partial), launch.overlaps},
      launch.stream, params);
}

template <int kDim>
void launch_kernels(const DecodeParams& params, bool overlaps, const Launch& launch) {
  const ForwardProblem& p = params.problem;
  cuda::with_16_bit_type(p.dtype, [&]<class T>(T) {
    if (p.float8_cache) return launch_warps<T, kDim, true>(params, overlaps, launch);
    launch_warps<T, kDim, false>(params, overlaps, launch);
  });
  if (int64_t{p.batch} * p.heads > kMostNarrowRows || p.batch_invariant)
    return launch_merge<kDim, kDim>(params, launch);
  launch_merge<kDim, kNarrow>(params, launch);
}

}  // namespace

uint64_t decode_workspace(const ForwardProblem& problem) {
  if (most_decoded_queries(problem) == 0) return 0;
  WorkspaceCutter cutter(nullptr);
  take_buffers(problem, cutter);
  return cutter.bytes();
}

void decode(const ForwardProblem& problem, bool overlaps, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const bool has_options = (problem.features() & kDecodeOptions) != 0;
  const int32_t parts = count_parts(problem, has_options);
  const bool is_halved =
      int64_t{3} * parts * problem.kv_heads < int64_t{2} * resident_warps(problem);
  const DecodeParams params{problem,
                            take_buffers(problem, cutter),
                            parts,
                            is_halved ? kMostPrefetches : 1,
                            most_decoded_queries(problem),
                            launch.faults,
                            has_options};
  if (padded_dim(problem) == 64) return launch_kernels<64>(params, overlaps, launch);
  if (padded_dim(problem) == 128) return launch_kernels<128>(params, overlaps, launch);
  launch_kernels<256>(params, overlaps, launch);
}

}  // namespace fastattn::attention
