// Attention of a few queries over a paged cache, which is as fast as the cache can be read. Each
// warp works alone, with its own stages in shared memory.
#include "attention/cuda/common/online_softmax.cuh"
#include "attention/cuda/common/paged_rows.cuh"
#include "attention/cuda/decode/decode.h"
#include "attention/cuda/decode/shares.cuh"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/streaming.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kStages = 3, kFewestSteps = 4, kShortSteps = 24, kMergeThreads = 256;
constexpr int kNarrow = 32, kMostNarrowRows = 128;  // features, and heads of the whole batch

// As many as fill a multiprocessor's shared memory.
constexpr int resident_warps(int dim) { return 1024 / dim; }

template <class T, int kDim>
class Decoder {
 public:
  static constexpr int kWarps = kDim > 128 ? 2 : 4;
  struct Stage {
    cuda::Tile<T, kDecodeKeys, kDim> k, v;
  };
  using Shared = Stage[kWarps][kStages];

  // For the 16 rows from `row`.
  __device__ __forceinline__ Decoder(const DecodeParams& params, const Sequence& sequence,
                                     int kv_head, int row)
      : params_(params),
        p_(params.problem),
        stages_(cuda::dynamic_shared<Shared>()[cuda::warp_index()]),
        sequence_(sequence),
        kv_head_(kv_head) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = row + lane_row() + 8 * half;
      query_[half] = own / p_.group;
      head_[half] = kv_head * p_.group + own % p_.group;
    }
  }

  // Writes the result over these tiles to `slot` of the buffers, or if that is negative to out.
  __device__ __forceinline__ void run(Range tiles, int64_t slot, bool faulty) {
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage)
      faulty |= load(stage, tiles.begin + stage, tiles.end);
    const cuda::PackedFragment<T, kDim> q = load_queries();
    OnlineSoftmax softmax;
    Fragment<kDim> out{};
    // load K, V (n + 2)   wait: own copies (n)   Q.Kt(n)   softmax(n)   P.V(n)
#pragma unroll 1
    for (int tile = tiles.begin, stage = 0; tile < tiles.end;
         ++tile, stage = (stage + 1) % kStages) {
      faulty |= load((stage + kStages - 1) % kStages, tile + kStages - 1, tiles.end);
      cuda::wait_for_own_copy_groups<kStages - 1>();
      __syncwarp();
      Fragment<kDecodeKeys> scores[1] = {};
      cuda::multiply_add<cuda::Sum::kAlongRows>(
          scores, [&](int, int at) { return q.block[at / 16]; }, stages_[stage].k);
      mask(scores[0], tile * kDecodeKeys);
      softmax.exponentiate(scores[0]);
      softmax.rescale(out);
      const auto weights = cuda::pack<T>(scores[0]);
      // The tensor cores would truncate a long row's sums, and there is time to round them here.
#pragma unroll
      for (int column = 0; column < kDim; column += 16) {
        Fragment<16> part[1] = {};
        cuda::multiply_add<cuda::Sum::kDownRows>(
            part, [&](int, int) { return weights.block[0]; }, stages_[stage].v, column);
#pragma unroll
        for (int i = 0; i < 8; ++i) out.x[column / 2 + i] += part[0].x[i];
      }
      __syncwarp();
    }
    store(softmax, out, slot, __any_sync(cuda::kAllLanes, faulty));
  }

 private:
  // Starts a group of copies, which is empty from tile `end` on. Returns whether a page is bad.
  __device__ __forceinline__ bool load(int stage, int tile, int end) const {
    bool bad = false;
    if (tile < end) {
      const int key = tile * kDecodeKeys + lane_index() % kDecodeKeys;
      const CacheRow own = find_cache_row(p_.pages, sequence_.batch, p_.seen_keys(sequence_), key);
      bad = own.row == CacheRow::kBadPage;
      if (bad) report_page(params_, sequence_.batch, key);
#pragma unroll
      for (int first = 0; first < kDecodeKeys; first += 4) {
        const int row = first + lane_index() / 8, column = lane_index() % 8 * 8;
        const CacheRow place{__shfl_sync(cuda::kAllLanes, own.page, row),
                             __shfl_sync(cuda::kAllLanes, own.row, row)};
        const auto copy = [&](auto& to, const Rows& rows) {
          const T* from = rows.row<T>(place.page, place.row, kv_head_) + column;
#pragma unroll
          for (int c = 0; c < kDim; c += 64)
            cuda::copy_once_async(to.address(0, c, to.offset(row, column)), from + c,
                                  place.row >= 0 && column + c < p_.head_dim);
        };
        copy(stages_[stage].k, p_.k);
        copy(stages_[stage].v, p_.v);
      }
    }
    cuda::commit_copies();
    return bad;
  }

  static __device__ __noinline__ void report_page(const DecodeParams& params, int batch, int key) {
    const PageTable& pages = params.problem.pages;
    cuda::record_fault(params.faults, pages.fault(batch, key / pages.page_size));
  }

  [[nodiscard]] __device__ __forceinline__ bool exists(int half) const {
    return query_[half] < sequence_.q_length;
  }
  template <class Element>
  [[nodiscard]] __device__ __forceinline__ Element* row_of(const Rows& rows, int half) const {
    return rows.row<Element>(sequence_.batch, sequence_.q_start + query_[half], head_[half]);
  }

  [[nodiscard]] __device__ __forceinline__ cuda::PackedFragment<T, kDim> load_queries() const {
    cuda::PackedFragment<T, kDim> q;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto* row = reinterpret_cast<const uint32_t*>(row_of<T>(p_.q, half) + lane_column());
      const int columns = exists(half) ? p_.head_dim : 0;
#pragma unroll
      for (int i = 2 * half; i < kDim / 2; i += 4)
        q.block[i / 8].x[i / 2 % 4] = column_of(i) < columns ? __ldcg(row + column_of(i) / 2) : 0;
    }
    return q;
  }

  __device__ __forceinline__ void mask(Fragment<kDecodeKeys>& scores, int first_key) const {
    const auto locate = [&](int i) {
      return ScorePlace{head_[half_of(i)], query_[half_of(i)],
                        first_key + lane_column() + column_of(i)};
    };
    mask_scattered_scores<T, kSoftcap | kAlibi | kOddScale>(p_, sequence_, locate, scores,
                                                            [](int, float) {});
  }

  __device__ __forceinline__ void store(const OnlineSoftmax& softmax, const Fragment<kDim>& out,
                                        int64_t slot, bool faulty) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (slot >= 0) {
        const float sum = softmax.sum(half);
        if (!exists(half)) continue;
        const int64_t row = slot + lane_row() + 8 * half;
        params_.buffers.totals[row] = {softmax.peak(half), faulty ? nanf("") : sum};
        auto* to = reinterpret_cast<float2*>(params_.buffers.out + row * kDim + lane_column());
#pragma unroll
        for (int i = 2 * half; i < kDim / 2; i += 4)
          to[column_of(i) / 2] = {out.x[i], out.x[i + 1]};
        continue;
      }
      RowTotal total =
          softmax.total(half, p_.sinks.data != nullptr ? p_.sinks[head_[half]] : -cuda::kInfinity);
      if (faulty) total = {nanf(""), nanf("")};
      if (!exists(half)) continue;
      if (p_.lse.data != nullptr) *row_of<float>(p_.lse, half) = total.lse;
      auto* to = reinterpret_cast<uint32_t*>(row_of<T>(p_.out, half) + lane_column());
#pragma unroll
      for (int i = 2 * half; i < kDim / 2; i += 4) {
        if (column_of(i) < p_.head_dim)
          to[column_of(i) / 2] =
              cuda::pack_pair<T>(out.x[i] * total.factor, out.x[i + 1] * total.factor);
      }
    }
  }

  const DecodeParams& params_;
  const ForwardProblem& p_;
  Stage (&stages_)[kStages];
  Sequence sequence_;
  int kv_head_, query_[2], head_[2];
};

__device__ __forceinline__ DecodeShare from_lane(const DecodeShare& own, int lane) {
  const auto get = [&](int32_t value) { return __shfl_sync(cuda::kAllLanes, value, lane); };
  const Sequence& s = own.sequence;
  return {{get(s.batch), get(s.q_start), get(s.q_length), 0, get(s.k_length)},
          get(own.first_tile),
          get(own.tiles),
          get(own.faulty),
          __shfl_sync(cuda::kAllLanes, own.start, lane)};
}

// The lengths, a page's number and its keys are three loads in a row. This starts the second with
// the first, as far as the grid has a thread for every eight entries.
__device__ __forceinline__ void prefetch_tables(const ForwardProblem& p) {
  const PageTable& pages = p.pages;
  const uint32_t each = static_cast<uint32_t>(p.keys.extent) / pages.page_size / 8 + 1;
  const auto own = static_cast<uint32_t>(cuda::grid_thread());
  if (own / each < static_cast<uint32_t>(p.batch))
    cuda::prefetch_to_l2(pages.entries + own / each * pages.batch_stride +
                         own % each * 8 * pages.entry_stride);
}

__device__ __forceinline__ int64_t part_steps(const DecodeParams& params, int64_t total) {
  return max(ceil_div<int64_t>(total, params.parts), int64_t{kFewestSteps});
}

template <class T, int kDim>
__global__ void __launch_bounds__(32 * Decoder<T, kDim>::kWarps)
    decode_kernel(const __grid_constant__ DecodeParams params) {
  const ForwardProblem& p = params.problem;
  cuda::release_next_kernel();
  const auto warp = static_cast<int>(cuda::grid_thread() / 32);
  const int part = warp / p.kv_heads, kv_head = warp % p.kv_heads;
  if (part >= params.parts) return;
  prefetch_tables(p);

  const auto record = [&](const DecodeShare& share, const Fault& fault) {
    if (share.sequence.batch < p.batch) params.buffers.shares[share.sequence.batch] = share;
    const uint32_t faulty =
        __ballot_sync(cuda::kAllLanes, share.faulty != 0 && share.sequence.q_length > 0);
    if (lane_index() + 1 == __ffs(static_cast<int>(faulty)))
      cuda::record_fault(params.faults, fault);
  };
  const auto decode_part = [&](const DecodeShare& own, int64_t begin, int64_t end) {
    const bool meets = max(own.start, begin) < min(own.start + steps_of(p, own), end);
    for (uint32_t lanes = __ballot_sync(cuda::kAllLanes, meets); lanes != 0; lanes &= lanes - 1) {
      const DecodeShare share = from_lane(own, __ffs(static_cast<int>(lanes)) - 1);
      int64_t start = share.start;
#pragma unroll 1
      for (int row = 0; row < share.sequence.q_length * p.group && start < end;
           row += kDecodeRows, start += share.tiles) {
        if (start + share.tiles <= begin) continue;
        const auto first = static_cast<int>(max(begin - start, int64_t{0})),
                   last = static_cast<int>(min(end - start, int64_t{share.tiles}));
        const bool whole = last - first == share.tiles;
        Decoder<T, kDim>(params, share.sequence, kv_head, row)
            .run({share.first_tile + first, share.first_tile + last},
                 whole ? -1 : DecodeBuffers::slot(p, part, first == 0, kv_head), share.faulty != 0);
      }
    }
  };
  // The first pass only counts the steps. The passes share their code, since fetching it is much of
  // a short call's time.
  int64_t each = 0;
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    // Not const: nvcc 13.0 crashes when it tries to fold this.
    int64_t total = scan_shares(params, [&](const DecodeShare& own, const Fault& fault) {
      if (pass == 0 && warp == 0) record(own, fault);
      decode_part(own, part * each, (part + 1) * each);
    });
    each = part_steps(params, total);
  }
  if (cuda::grid_thread() == 0) *params.buffers.part_steps = each;
  cuda::wait_for_previous_kernel();  // so that this kernel's end implies its end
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

// A block takes kWidth features of one head of one sequence. A small batch has many parts to a row,
// and all that counts is the latency: its blocks are narrow, and find their share ahead of time.
// They also rehearse, in a pass that reads unfinished results and writes nothing, to have fetched
// their code.
template <int kDim, int kWidth>
__global__ void __launch_bounds__(kMergeThreads)
    merge_kernel(const __grid_constant__ DecodeParams params) {
  constexpr int kAcross = kWidth / 4, kTeams = kMergeThreads / kAcross,
                kCrew = std::max(kAcross, 32);
  const ForwardProblem& p = params.problem;
  const DecodeBuffers& buffers = params.buffers;
  const uint32_t unit = blockIdx.x / (kDim / kWidth);
  const auto batch = static_cast<int>(unit / p.heads), head = static_cast<int>(unit % p.heads);
  const auto team = static_cast<int>(threadIdx.x / kAcross),
             column = static_cast<int>(blockIdx.x % (kDim / kWidth) * kWidth +
                                       threadIdx.x % kAcross * 4);
  auto& partials = cuda::dynamic_shared<Partial[kMergeThreads]>();
  DecodeShare share{};
  int64_t each = 0;
  if constexpr (kWidth < kDim) {
    each =
        part_steps(params, scan_shares(params, [&](const DecodeShare& own, const Fault& /*fault*/) {
                     if (own.sequence.batch / 32 == batch / 32) share = from_lane(own, batch % 32);
                   }));
  } else {
    cuda::wait_for_previous_kernel();
    share = buffers.shares[batch], each = *buffers.part_steps;
  }
#pragma unroll 1
  for (int pass = kWidth < kDim ? -1 : 0; pass < share.sequence.q_length; ++pass) {
    const int query = max(pass, 0);
    const int row = query * p.group + head % p.group;
    const int64_t start = share.start + int64_t{row / kDecodeRows} * share.tiles;
    const auto first = static_cast<int>(start / each),
               last = static_cast<int>((start + share.tiles - 1) / each);
    if (first == last || share.sequence.q_length == 0) continue;
    if (pass >= 0) cuda::wait_for_previous_kernel();
    Partial sum{-cuda::kInfinity, 0, {}};
#pragma unroll 6
    for (int part = first + team; part <= last; part += kTeams) {
      const int64_t index =
          DecodeBuffers::slot(p, part, part == first, head / p.group) + row % kDecodeRows;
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
    if (team != 0 || column >= p.head_dim) continue;
#pragma unroll
    for (int other = kCrew; other < kMergeThreads; other += kCrew)
      sum.add(partials[other + threadIdx.x]);
    const WithSink total = with_sink(p.sinks.data != nullptr ? p.sinks[head] : -cuda::kInfinity,
                                     sum.peak, sum.weight == 0 ? 0.0F : logf(sum.weight));
    const int token = share.sequence.q_start + query;
    if (p.lse.data != nullptr && column == 0 && pass >= 0)
      *p.lse.row<float>(batch, token, head) = total.lse;
    const float factor = sum.weight == 0 ? 0.0F : total.share / sum.weight;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (pass >= 0)
        cuda::store_float(p.out.data, p.dtype, p.out.offset(batch, token, head) + column + i,
                          sum.out[i] * factor);
  }
  cuda::wait_for_previous_kernel();  // so that this kernel's end implies its end
}

// Half of the warps nearly saturate memory, and leave less to merge, which a short call notices.
int32_t count_parts(const ForwardProblem& p, int multiprocessors) {
  const int32_t parts =
      std::max(multiprocessors * resident_warps(padded_dim(p)) / std::max(p.kv_heads, 1), 1);
  const bool is_short =
      int64_t{p.queries.max_length} * p.group <= kDecodeRows &&
      int64_t{p.batch} * p.keys.max_length < int64_t{parts} * kShortSteps * kDecodeKeys;
  return is_short ? ceil_div(parts, 2) : parts;
}

DecodeBuffers take_buffers(const ForwardProblem& p, WorkspaceCutter& cutter) {
  const int64_t rows =
      2 * int64_t{std::max(p.multiprocessors * resident_warps(padded_dim(p)), p.kv_heads)} *
      kDecodeRows;
  return {cutter.take<DecodeShare>(p.batch), cutter.take<int64_t>(1),
          cutter.take<float>(rows * padded_dim(p)), cutter.take<float2>(rows)};
}

template <int kDim>
void launch_kernels(const DecodeParams& params, bool overlaps, const Launch& launch) {
  const ForwardProblem& p = params.problem;
  cuda::with_16_bit_type(p.dtype, [&]<class T>(T) {
    constexpr int kWarps = Decoder<T, kDim>::kWarps,
                  kSharedBytes = sizeof(typename Decoder<T, kDim>::Shared);
    static_assert(kSharedBytes <= kPortableSharedBytes);
    cuda::launch_kernel<decode_kernel<T, kDim>>(
        {ceil_div<int64_t>(int64_t{params.parts} * p.kv_heads, kWarps), 32 * kWarps, kSharedBytes,
         overlaps},
        launch.stream, params);
  });
  cuda::Grid grid{int64_t{p.batch} * p.heads, kMergeThreads, kMergeThreads * sizeof(Partial),
                  launch.overlaps};
  if (grid.blocks > kMostNarrowRows)
    return cuda::launch_kernel<merge_kernel<kDim, kDim>>(grid, launch.stream, params);
  grid.blocks *= kDim / kNarrow;
  cuda::launch_kernel<merge_kernel<kDim, kNarrow>>(grid, launch.stream, params);
}

}  // namespace

uint64_t decode_workspace(const ForwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  take_buffers(problem, cutter);
  return cutter.bytes();
}

void decode(const ForwardProblem& problem, bool overlaps, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const DecodeParams params{problem, take_buffers(problem, cutter),
                            count_parts(problem, launch.parallelism), most_decoded_queries(problem),
                            launch.faults};
  if (padded_dim(problem) == 64) return launch_kernels<64>(params, overlaps, launch);
  if (padded_dim(problem) == 128) return launch_kernels<128>(params, overlaps, launch);
  launch_kernels<256>(params, overlaps, launch);
}

}  // namespace fastattn::attention
