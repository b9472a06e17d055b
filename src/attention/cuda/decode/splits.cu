// Split-K attention of a few queries over many keys. A block's warps share its stages of K and V,
// and keep their queries in registers.
#include <cstddef>

#include "attention/cuda/common/online_softmax.cuh"
#include "attention/cuda/common/paged_rows.cuh"
#include "attention/cuda/common/row_places.cuh"
#include "attention/cuda/decode/decode.h"
#include "attention/cuda/decode/own_lengths.h"
#include "attention/cuda/decode/shown_keys.cuh"
#include "attention/cuda/decode/split_sums.cuh"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/streaming.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kMergeThreads = 128;
constexpr Features kRowFeatures = kChunkedBias | kOtherBias | kAlibi | kSoftcap | kMask | kOddScale;

// False if the ticket has none. Without a list this is known sooner than find_work() would say.
__device__ __forceinline__ bool find_sequence(const SplitParams& params, int ticket,
                                              Sequence& sequence) {
  Work work{{ticket, 0, params.problem.queries.extent, 0, params.problem.keys.extent}, 0, 0};
  const bool found =
      params.schedule.list == nullptr
          ? ticket < params.problem.batch && read_own_length(params.problem, work.sequence)
          : find_work(params.schedule, ticket, work);
  sequence = work.sequence;
  return found;
}

__device__ __forceinline__ float unit_of(const SplitParams& params) {
  return score_unit<kRowFeatures>(params.problem);
}

// The same value. What follows from it is computed at each step, and holds no registers between.
__device__ __forceinline__ int anew(int value) {
  auto bits = static_cast<uint32_t>(value);
  cuda::pin(bits);
  return static_cast<int>(bits);
}

// The end of a row whose keys have all been summed.
template <class T>
struct RowEnd {
  T* out;
  float factor;

  __device__ __forceinline__ RowEnd(const SplitParams& params, const Sequence& sequence,
                                    int kv_head, int row, float peak, float weight,
                                    bool writes_lse) {
    const ForwardProblem& p = params.problem;
    const int token = sequence.q_start + row / p.group, head = kv_head * p.group + row % p.group;
    const WithSink total = with_sink(p.sinks.data != nullptr ? p.sinks[head] : -cuda::kInfinity,
                                     peak, weight == 0 ? 0.0F : __logf(weight), unit_of(params));
    if (writes_lse && p.lse.data != nullptr)
      *p.lse.row<float>(sequence.batch, token, head) = total.lse;
    out = p.out.row<T>(sequence.batch, token, head);
    factor =
        weight == 0 ? 0.0F : total.share * cuda::fast_reciprocal(weight) * p.value_scale(kv_head);
  }

  __device__ __forceinline__ void store(int column, const float (&sums)[8]) const {
    cuda::Chunk<T>::of([&](int i) { return sums[i] * factor; }).store(out + column);
  }
};

template <class T, int kDim, int kRows>
class SplitBlock {
 public:
  static constexpr int kKeys = split_keys(kDim);
  static constexpr int kRowWarps = kRows / 16, kKeyWarps = kRowWarps == 1 ? kKeys / 16 : 1;
  static constexpr int kWarps = kRowWarps * kKeyWarps, kThreads = 32 * kWarps;
  static constexpr int kWarpKeys = kKeys / kKeyWarps;
  static constexpr Features kFeatures =
      kRowFeatures | (kRows == kTallRows ? kFloat8Cache | kDrafts : 0);

  struct Stage {
    cuda::Tile<T, kKeys, kDim> k, v;
  };
  // Each warp's 16 rows. A row's chunks of 8 are permuted by the row, against bank conflicts.
  using Sums = float[16 * kWarps][kDim];
  struct Shared {
    ShownKeys<kKeys> shown;
    float2 totals[16 * kWarps];
    union {
      Stage stages[kSplitStages];
      Sums sums;
    };
  };

  // Short splits leave out the stages that they never reach, so that more blocks are resident.
  static int shared_bytes(int steps) {
    const size_t used = std::max(std::min(steps, kSplitStages) * sizeof(Stage), sizeof(Sums));
    return static_cast<int>(offsetof(Shared, stages) + used);
  }

  __device__ __forceinline__ SplitBlock(const SplitParams& params, const Sequence& sequence,
                                        int kv_head, int first_row)
      : params_(params),
        p_(params.problem),
        shared_(cuda::dynamic_shared<Shared>()),
        sequence_(sequence),
        kv_head_(kv_head),
        first_row_(first_row),
        rows_(min(sequence.q_length * p_.group - first_row, kRows)),
        warp_(cuda::warp_index()),
        softmax_(unit_of(params)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + warp_row() + lane_row() + 8 * half;
      query_[half] = row / p_.group;
      head_[half] = kv_head * p_.group + row % p_.group;
    }
  }

  __device__ __forceinline__ void run(int ticket, int split) {
    const int first_query = first_row_ / p_.group, last_query = (first_row_ + rows_ - 1) / p_.group;
    const Range tiles = covering_tiles<kKeys>(p_.band.keys(sequence_, first_query, last_query));
    const int splits = params_.splits.count;
    const int steps = ceil_div(tiles.end - tiles.begin - split, splits);
    clear_ = p_.band.keys(sequence_, last_query, first_query);
    constexpr int kSpanSteps = kSpanKeys / kKeys;
    EarlierParts<kDim> earlier;
#pragma unroll 1
    for (int step = 0; step < steps; step += kSpanSteps) {
      if (step > 0) earlier.take(step == kSpanSteps, softmax_, out_);
      attend({(tiles.begin + split + step * splits) * kKeys, splits * kKeys,
              min(steps - step, kSpanSteps)});
    }
    if (steps > kSpanSteps) earlier.add_to(softmax_, out_);
    share_sums();
    store(ticket, split);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int warp_row() const {
    return kRowWarps > 1 ? 16 * warp_ : 0;
  }
  [[nodiscard]] __device__ __forceinline__ int key_warp() const {
    return kKeyWarps > 1 ? warp_ : 0;
  }

  __device__ __forceinline__ void load_queries() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = anew(query_[half]);
      const auto* row = reinterpret_cast<const uint32_t*>(
          p_.q.row<T>(sequence_.batch, sequence_.q_start + query, anew(head_[half])) +
          lane_column());
      const int columns = query < sequence_.q_length ? p_.head_dim : 0;
#pragma unroll
      for (int i = 2 * half; i < kDim / 2; i += 4)
        q_.block[i / 8].x[i / 2 % 4] = column_of(i) < columns ? __ldg(row + column_of(i) / 2) : 0;
    }
  }

  // The first tile is on its way while the queries and masks are read. After it, n counts only the
  // steps that show a key. The wait is for the whole block, and so frees the stage of step n - 1:
  //
  //   wait: K, V (n)   load K, V, prefetch mask and bias (n + 2)   Q.Kt(n)   softmax(n)   P.V(n)
  //
  // The loop starts at n = -2, since fetching code is much of a short call's time.
  __device__ __forceinline__ void attend(const Span& span) {
    const KeyMasks& masks = params_.masks;
    int step = -1, next = -1, later = 0;
#pragma unroll 1
    for (int stage = 1; step < span.steps; stage = (stage + 1) % kSplitStages) {
      if (step >= 0) cuda::finish_copy_groups<1>();
      load((stage + 2) % kSplitStages, span, later);
      if (later == 0) {
        load_queries();
        if (masks.any)
          shared_.shown.template read<kWarps>(masks, sequence_, anew(kv_head_) * p_.group, span);
      } else if (step >= 0 && warp_row() < rows_) {
        const int first = key_warp() * kWarpKeys, key = span.key(step) + first;
        const uint64_t shown = masks.any ? shared_.shown.of(step) >> first & kAll : kAll;
        if (key < sequence_.k_length && shown != 0) take(shared_.stages[stage], key, shown);
      }
      step = next;
      next = later;
      later = masks.any ? shared_.shown.first_from(later + 1, span) : later + 1;
    }
    __syncthreads();
  }

  // Starts a group of copies, which is empty past the span.
  __device__ __forceinline__ void load(int stage, const Span& span, int step) {
    if (kRows == kTallRows && p_.pages.entries != nullptr && step < span.steps) {
      // Paged calls have no masks, and so take every step.
      const int row = warp_ * (kKeys / kWarps);
      const KeyRows<kKeys / kWarps, kFeatures, true> rows(
          p_, anew(kv_head_),
          lookups_.at(p_, sequence_, step, [&](int own) { return span.key(own) + row; }));
      rows.load_keys(shared_.stages[stage].k, row);
      rows.load_values(shared_.stages[stage].v, row);
    } else if (step < span.steps) {
      const int key = span.key(step);
      const auto copy = [&](auto& tile, const cuda::GlobalTile<T>& source) {
        // Other tall tiles may read the same keys.
        if constexpr (kRows == kThinRows) {
          cuda::load_tile_once_async<kThreads>(tile, source);
        } else {
          cuda::load_tile_async<kThreads>(tile, source);
        }
      };
      copy(shared_.stages[stage].k, key_rows<T>(p_, p_.k, sequence_, anew(kv_head_), key));
      copy(shared_.stages[stage].v, value_rows<T>(p_, p_.v, sequence_, anew(kv_head_), key));
      prefetch(p_.mask, 1, key);
      prefetch(p_.bias, p_.bias.dtype == FASTATTN_DTYPE_FLOAT32 ? 4 : 2, key);
    }
    cuda::commit_copies();
  }

  // A row's four threads spread over its keys, from the first to the last.
  __device__ __forceinline__ void prefetch(const ScoreTensor& tensor, int bytes, int key) const {
    if (tensor.data == nullptr) return;
    key = min(key + lane_index() % 4 * ((kKeys - 1) / 3), sequence_.k_length - 1);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = min(anew(query_[half]), sequence_.q_length - 1);
      cuda::prefetch_line(static_cast<const char*>(tensor.data) +
                          tensor.offset(sequence_.batch, anew(head_[half]), query, key) * bytes);
    }
  }

  // The warp's keys of a stage, which start at `key`.
  __device__ __forceinline__ void take(const Stage& stage, int key, uint64_t shown) {
    const int first = key_warp() * kWarpKeys;
    Fragment<kWarpKeys> scores[1] = {};
    cuda::multiply_add<cuda::Sum::kAlongRows>(
        scores, [&](int, int at) { return q_.block[at / 16]; }, stage.k, first);
    mask(scores[0], key, shown);
    softmax_.exponentiate(scores[0]);
    softmax_.rescale(out_);
    const auto weights = cuda::pack<T>(scores[0]);
#pragma unroll
    for (int at = 0; at < kWarpKeys; at += 16) {
#pragma unroll
      for (int column = 0; column < kDim; column += 16) {
        cuda::mma_block<T, T>(&out_.x[column / 2], weights.block[at / 16],
                              cuda::load_right<cuda::Sum::kDownRows>(stage.v, column, first + at));
      }
    }
  }

  __device__ __forceinline__ void mask(Fragment<kWarpKeys>& scores, int key, uint64_t shown) const {
    uint32_t own = ~0U;
    if (shown != kAll) {
      own = 0;
#pragma unroll
      for (int column = 0; column < kWarpKeys; column += 8)
        own |= (static_cast<uint32_t>(shown >> column) >> lane_column() & 3) << column / 4;
    }
    const int head[] = {anew(head_[0]), anew(head_[1])};
    const int query[] = {anew(query_[0]), anew(query_[1])};
    const auto locate = [&](int i) {
      const bool upper = half_of(i) == 0;
      return ScorePlace{upper ? head[0] : head[1], upper ? query[0] : query[1],
                        key + lane_column() + column_of(i)};
    };
    const RowPlaces<kWarpKeys / 2, decltype(locate)> places{{{}, sequence_, locate}, key, own};
    const bool hides = shown != kAll || key < clear_.begin || key + kWarpKeys > clear_.end;
    const auto no_slope = [](int, float) {};
    if (params_.has_options) {
      apply_options<T, kFeatures>(p_, places, hides, scores, no_slope, NoStagedBias{});
    } else {
      apply_options<T, kPlain>(p_, places, hides, scores, no_slope, NoStagedBias{});
    }
  }

  [[nodiscard]] __device__ __forceinline__ float* sums_at(int row, int column) const {
    return &shared_.sums[row][column ^ row % 8 * 8];
  }

  __device__ __forceinline__ void share_sums() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = 16 * warp_ + lane_row() + 8 * half;
      const float2 total{softmax_.peak(half), softmax_.sum(half)};
      if (lane_column() == 0) shared_.totals[row] = total;
#pragma unroll
      for (int i = 2 * half; i < kDim / 2; i += 4) {
        *reinterpret_cast<float2*>(sums_at(row, column_of(i)) + lane_column()) = {out_.x[i],
                                                                                  out_.x[i + 1]};
      }
    }
    __syncthreads();
  }

  // Some threads take each row, and add what its warps have summed.
  __device__ __forceinline__ void store(int ticket, int split) const {
    constexpr int kAcross = kThreads / kRows;
    const int row = static_cast<int>(threadIdx.x) / kAcross;
    const int first_column = static_cast<int>(threadIdx.x) % kAcross * 8;
    if (row >= rows_) return;
    float peak = -cuda::kInfinity, weight = 0, factors[kKeyWarps];
#pragma unroll
    for (int w = 0; w < kKeyWarps; ++w) peak = fmaxf(peak, shared_.totals[16 * w + row].x);
#pragma unroll
    for (int w = 0; w < kKeyWarps; ++w) {
      const float2 total = shared_.totals[16 * w + row];
      factors[w] = peak_decay(total.x, peak, unit_of(params_));
      weight = fmaf(total.y, factors[w], weight);
    }
    const auto for_each_chunk = [&](const auto& put) {
#pragma unroll 1
      for (int column = first_column; column < p_.value_dim; column += 8 * kAcross) {
        float sums[8] = {};
#pragma unroll
        for (int w = 0; w < kKeyWarps; ++w) {
          cuda::Chunk<float> chunk;
          chunk.load(sums_at(16 * w + row, column));
#pragma unroll
          for (int i = 0; i < 8; ++i) sums[i] = fmaf(chunk.get(i), factors[w], sums[i]);
        }
        put(column, sums);
      }
    };
    const Splits& splits = params_.splits;
    if (splits.count == 1) {
      const RowEnd<T> end(params_, sequence_, kv_head_, first_row_ + row, peak, weight,
                          first_column == 0);
      return for_each_chunk([&](int column, const float (&sums)[8]) { end.store(column, sums); });
    }
    const int index =
        ((ticket * p_.kv_heads + kv_head_) * splits.rows + first_row_ + row) * splits.count + split;
    if (first_column == 0) reinterpret_cast<float2*>(params_.totals)[index] = {peak, weight};
    float* const to = params_.out + int64_t{index} * p_.value_dim;
    for_each_chunk([&](int column, const float (&sums)[8]) {
      cuda::Chunk<float>::of([&](int i) { return sums[i]; }).store(to + column);
    });
  }

  static constexpr uint64_t kAll = ~uint64_t{0} >> (64 - kWarpKeys);  // of a warp's keys

  const SplitParams& params_;
  const ForwardProblem& p_;
  Shared& shared_;
  Sequence sequence_;
  int kv_head_, first_row_, rows_, warp_, query_[2], head_[2];
  Range clear_;  // the keys that all the block's queries see, as far as the band goes
  KeyLookups<kKeys / kWarps> lookups_;
  cuda::PackedFragment<T, kDim> q_{};
  OnlineSoftmax softmax_;
  Fragment<kDim> out_{};
};

// Neighbouring blocks read the same keys, and then other heads of the same tokens.
template <class T, int kDim, int kRows>
__global__ void __launch_bounds__(SplitBlock<T, kDim, kRows>::kThreads, split_resident(kDim, kRows))
    split_kernel(const __grid_constant__ SplitParams params) {
  cuda::release_next_kernel();
  uint32_t index = blockIdx.x;
  const auto take = [&](uint32_t extent) {
    const uint32_t value = index % extent;
    index /= extent;
    return static_cast<int>(value);
  };
  const int first_row = kRows == kThinRows ? 0 : take(params.splits.row_tiles) * kRows;
  const int kv_head = take(params.problem.kv_heads), split = take(params.splits.count);
  const auto ticket = static_cast<int>(index);
  cuda::wait_for_previous_kernel();
  Sequence sequence;
  if (find_sequence(params, ticket, sequence) &&
      first_row < sequence.q_length * params.problem.group)
    SplitBlock<T, kDim, kRows>(params, sequence, kv_head, first_row).run(ticket, split);
}

struct MergeParams : SplitParams {
  int32_t lanes;  // that share the splits of eight features: a power of two
  bool rehearses;
};

// A small merge is all latency. While the splits still run, it rehearses in a pass that reads
// unfinished results and writes nothing, to have fetched its code.
template <class T>
__global__ void __launch_bounds__(kMergeThreads)
    merge_splits_kernel(const __grid_constant__ MergeParams params) {
  const ForwardProblem& p = params.problem;
  const Splits& splits = params.splits;
  const auto thread = static_cast<int>(cuda::grid_thread());
  cuda::release_next_kernel();
  const int lane = thread % params.lanes, chunk = thread / params.lanes;
  const int column = chunk % (p.value_dim / 8) * 8, index = chunk / (p.value_dim / 8);
  const int row = index % splits.rows, kv_head = index / splits.rows % p.kv_heads;
  const int ticket = index / splits.rows / p.kv_heads;
#pragma unroll 1
  for (int pass = params.rehearses ? 0 : 1; pass < 2; ++pass) {
    const bool is_real = pass == 1;
    Sequence sequence{};
    bool exists = true;
    if (is_real) {
      cuda::wait_for_previous_kernel();
      exists = find_sequence(params, ticket, sequence) && row < sequence.q_length * p.group;
    }
    const SplitSum sum =
        sum_splits(params, is_real ? index * splits.count : 0, exists ? splits.count : 0, column,
                   params.lanes, unit_of(params));
    const bool writes = is_real && exists && lane == 0;
    RowEnd<T> end(params, sequence, kv_head, row, sum.peak, sum.weight, writes && column == 0);
    cuda::pin(end.factor);
    if (writes) end.store(column, sum.out);
  }
}

template <class T, int kDim, int kRows>
void launch_blocks(const SplitParams& params, bool overlaps, const Launch& launch) {
  using Block = SplitBlock<T, kDim, kRows>;
  static_assert(sizeof(typename Block::Shared) <= kPortableSharedBytes);
  const ForwardProblem& p = params.problem;
  const Splits& splits = params.splits;
  // Keys that start within a tile may reach one tile more.
  const int steps = splits.steps + (p.band.left != Band::kUnbounded ? 1 : 0);
  cuda::launch_kernel<split_kernel<T, kDim, kRows>>(
      {int64_t{p.batch} * splits.count * p.kv_heads * splits.row_tiles, Block::kThreads,
       Block::shared_bytes(steps), overlaps},
      launch.stream, params);
}

template <class T, int kDim>
void launch_blocks(const SplitParams& params, bool overlaps, const Launch& launch) {
  if (params.splits.tile_rows == kThinRows)
    return launch_blocks<T, kDim, kThinRows>(params, overlaps, launch);
  launch_blocks<T, kDim, kTallRows>(params, overlaps, launch);
}

template <class T>
void launch_merge(const SplitParams& params, const Launch& launch) {
  const ForwardProblem& p = params.problem;
  const int32_t lanes = lanes_for_splits(params.splits.count);
  const int64_t rows = int64_t{p.batch} * p.kv_heads * params.splits.rows;
  const auto blocks = ceil_div<int64_t>(rows * (p.value_dim / 8) * lanes, kMergeThreads);
  cuda::launch_kernel<merge_splits_kernel<T>>(
      {blocks, kMergeThreads, 0, launch.overlaps}, launch.stream,
      MergeParams{params, lanes, launch.overlaps && blocks <= launch.parallelism});
}

}  // namespace

void launch_splits(const SplitParams& params, bool overlaps, const Launch& launch) {
  cuda::with_16_bit_type(params.problem.dtype, [&]<class T>(T) {
    const int dim = padded_dim(params.problem);
    if (dim == 64) launch_blocks<T, 64>(params, overlaps, launch);
    if (dim == 128) launch_blocks<T, 128>(params, overlaps, launch);
    if (dim == 256) launch_blocks<T, 256>(params, overlaps, launch);
    if (params.splits.count > 1) launch_merge<T>(params, launch);
  });
}

}  // namespace fastattn::attention
