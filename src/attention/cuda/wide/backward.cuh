// Backward for wide heads. No block's registers hold dK and dV of enough keys to pay for streaming
// the queries, but with so many features to a score, it is cheap to store the scores.
//
// So the keys are taken in panels of positions. One kernel writes a panel's P and dS for all
// queries, transposed. A second multiplies those out: to the panel's dK and dV, and to its share of
// dQ. Every sum has a fixed order.
#pragma once

#include "attention/cuda/common/gradient_passes.h"
#include "attention/cuda/common/instances.cuh"
#include "attention/cuda/common/score_gradient.cuh"
#include "attention/cuda/kernels.h"
#include "core/batch_check.h"
#include "cuda/ptx/grid.cuh"

namespace fastattn::attention {

// A block of eight warps computes a square of a product, and each step adds kWideDepth terms.
inline constexpr int kWideSide = 128, kWideDepth = 64, kWideThreads = 256;

struct PanelParams {
  BackwardProblem problem;
  GradientBuffers buffers;
  Schedule queries, keys;     // by tiles, and by whole sequences
  uint16_t *weights, *ds;     // [H][length][columns]
  int64_t columns;            // the batch's queries, each sequence's from a multiple of 16
  int32_t first_key, length;  // a multiple of kWideSide

  [[nodiscard]] __host__ __device__ int tiles() const { return length / kWideSide; }

  // From a key of the panel and a query.
  template <class T>
  [[nodiscard]] __device__ __forceinline__ cuda::GlobalTile<T> scores(uint16_t* data,
                                                                      const Sequence& sequence,
                                                                      int head, int key,
                                                                      int query) const {
    const int64_t start = (buffers.row(sequence, 0) & -16) + int64_t{16} * sequence.batch;
    return {reinterpret_cast<T*>(data) + (int64_t{head} * length + key - first_key) * columns +
                start + query,
            columns, sequence.k_length - key, round_up(sequence.q_length, 8) - query};
  }
};

// Shape gives the products: add<kLeft, kRight>(sums, left, right, between) adds that of two tiles
// to each warp's rows, and calls between() on the way. publish() comes between a thread's copies
// and that.
template <class Shape>
struct WideProducts;

template <class T, class Shape>
class WideStream {
 public:
  using Sum = cuda::Sum;
  static constexpr int kStages = 3;
  template <Sum kSum>
  using Operand = std::conditional_t<kSum == Sum::kAlongRows, cuda::Tile<T, kWideSide, kWideDepth>,
                                     cuda::Tile<T, kWideDepth, kWideSide>>;
  union Shared {
    Operand<Sum::kAlongRows> operands[kStages][2];
    cuda::Tile<T, kWideSide, kWideSide> staging;  // of results
  };
  struct Sources {
    cuda::GlobalTile<T> left, right;
  };

  // By the whole block. next() gives each step's Sources in turn. Each wait frees the stage before:
  //
  //   wait: operands (n)   multiply (n), load (n + 2)
  template <Sum kLeft, Sum kRight, class Next>
  static __device__ __forceinline__ Fragment<kWideSide> multiply(Shared& shared, int steps,
                                                                 const Next& next) {
    const auto left = [&](int stage) -> auto& {
      return reinterpret_cast<Operand<kLeft>&>(shared.operands[stage][0]);
    };
    const auto right = [&](int stage) -> auto& {
      return reinterpret_cast<Operand<kRight>&>(shared.operands[stage][1]);
    };
    const auto load = [&](int step) {
      if (step < steps) {
        const Sources sources = next();
        cuda::load_tile_async<kWideThreads>(left(step % kStages), sources.left);
        cuda::load_tile_async<kWideThreads>(right(step % kStages), sources.right);
      }
      cuda::commit_copies();
    };
#pragma unroll 1
    for (int step = 0; step < kStages - 1; ++step) load(step);
    Fragment<kWideSide> sums{};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      cuda::wait_for_own_copy_groups<kStages - 2>();
      WideProducts<Shape>::publish();
      __syncthreads();
      WideProducts<Shape>::template add<kLeft, kRight>(
          sums, left(step % kStages), right(step % kStages), [&] { load(step + kStages - 1); });
    }
    __syncthreads();
    return sums;
  }
};

// A block takes a tile of queries and one of the panel's keys.
template <class T, class Shape>
struct PanelScores {
  static constexpr int kThreads = kWideThreads;
  using Params = PanelParams;
  using Stream = WideStream<T, Shape>;
  struct Shared {
    Stream::Shared stream;
    QueryStatistics<kWideSide> statistics;
  };

  static __device__ __forceinline__ void run(const Params& params) {
    const BackwardProblem& p = params.problem;
    Shared& shared = cuda::dynamic_shared<Shared>();
    Work work;
    if (!find_work(params.queries, blockIdx.x / params.tiles(), work)) return;
    const int tile = params.first_key / kWideSide + static_cast<int>(blockIdx.x % params.tiles());
    const Range tiles = key_tiles<kWideSide, kWideSide>(p.band, work);
    if (cuda::uniform(tile < tiles.begin || tile >= tiles.end ? 1 : 0) != 0) return;
    const Sequence& sequence = work.sequence;
    const int key = tile * kWideSide, query = work.tile * kWideSide, kv_head = work.head / p.group;
    if (const auto slot = static_cast<int>(threadIdx.x); slot < kWideSide)
      shared.statistics.load_async(params.buffers, sequence, work.head, query + slot, slot);

    const auto multiply = [&](cuda::GlobalTile<T> by_key, cuda::GlobalTile<T> by_query) {
      int column = -kWideDepth;
      return Stream::template multiply<cuda::Sum::kAlongRows, cuda::Sum::kAlongRows>(
          shared.stream, ceil_div(by_key.columns, kWideDepth), [&] {
            column += kWideDepth;
            return typename Stream::Sources{by_key.from(0, column), by_query.from(0, column)};
          });
    };
    Fragment<kWideSide> scores = multiply(key_rows<T>(p, p.k, sequence, kv_head, key),
                                          query_rows<T>(p, p.q, sequence, work.head, query));
    Fragment<kWideSide> gradient = multiply(value_rows<T>(p, p.v, sequence, kv_head, key),
                                            output_rows<T>(p, p.dout, sequence, work.head, query));

    const int row = 16 * cuda::warp_index();
    const Site site{sequence, work.head, key + row, query};
    const LargeRows large{shared.statistics.has_large_rows(), params.buffers, sequence};
    const KeepBits<kAllFeatures, true, kWideSide> keep(p.dropout,
                                                       dropout_key<kAllFeatures>(p.dropout), site);
    differentiate_scores<T>(p, site, clear_queries(p.band, sequence, site.row), shared.statistics,
                            large, keep, scores, gradient, NoStagedBias{}, [] {});
    keep.drop(scores);
    cuda::store_rows(params.scores<T>(params.weights, sequence, work.head, site.row, query), scores,
                     shared.stream.staging, row);
    cuda::store_rows(params.scores<T>(params.ds, sequence, work.head, site.row, query), gradient,
                     shared.stream.staging, row);
  }
};

// A block takes kWideSide columns of a tile of dK, dV or dQ. Those of the keys come first.
template <class T, class Shape>
struct PanelGradients {
  static constexpr int kThreads = kWideThreads;
  using Params = PanelParams;
  using Stream = WideStream<T, Shape>;
  using Shared = Stream::Shared;
  using Sum = cuda::Sum;

  static __host__ __device__ int count_slices(int width) { return ceil_div(width, kWideSide); }
  static __host__ __device__ int64_t count_key_blocks(const Params& params) {
    const BackwardProblem& p = params.problem;
    return int64_t{params.keys.tickets} * params.tiles() *
           (count_slices(p.head_dim) + count_slices(p.value_dim));
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const auto key_blocks = static_cast<uint32_t>(count_key_blocks(params));
    if (blockIdx.x < key_blocks) return sum_over_queries(params, blockIdx.x);
    sum_over_keys(params, blockIdx.x - key_blocks);
  }

 private:
  // The steps that cover these tiles, as far as `length`.
  static __device__ __forceinline__ Range steps_over(Range tiles, int length) {
    return {cuda::uniform(tiles.begin * kWideSide),
            cuda::uniform(min(tiles.end * kWideSide, round_up(length, kWideDepth)))};
  }

  static __device__ __forceinline__ void sum_over_queries(const Params& params, uint32_t block) {
    const BackwardProblem& p = params.problem;
    const uint32_t dk_slices = count_slices(p.head_dim),
                   slices = dk_slices + count_slices(p.value_dim);
    const bool is_dk = block % slices < dk_slices;
    const auto column = static_cast<int>(block % slices - (is_dk ? 0 : dk_slices)) * kWideSide;
    Work work;
    if (!find_work(params.keys, block / slices / params.tiles(), work)) return;
    work.tile = params.first_key / kWideSide + static_cast<int>(block / slices % params.tiles());
    const Sequence& sequence = work.sequence;
    const int key = work.tile * kWideSide, width = (is_dk ? p.head_dim : p.value_dim) - column;
    if (cuda::uniform(sequence.k_length) <= key) return;

    const Range span =
        steps_over(query_tiles<kWideSide, kWideSide>(p.band, work), sequence.q_length);
    int head = work.head * p.group, query = span.begin;
    Shared& shared = cuda::dynamic_shared<Shared>();
    Fragment<kWideSide> sums = Stream::template multiply<Sum::kAlongRows, Sum::kDownRows>(
        shared, (span.end - span.begin) / kWideDepth * p.group, [&] {
          const typename Stream::Sources sources{
              params.scores<T>(is_dk ? params.ds : params.weights, sequence, head, key, query),
              query_rows<T>(p, is_dk ? p.q : p.dout, sequence, head, query, column)
                  .with_columns(width)};
          query += kWideDepth;
          if (query == span.end) query = span.begin, ++head;
          return sources;
        });
    sums.scale((is_dk ? p.scale : p.dropout.keep_scale) *
               params.buffers.without_gain(p, sequence, work.head * p.group));
    const int row = 16 * cuda::warp_index();
    cuda::store_rows(key_rows<T>(p, is_dk ? p.dk : p.dv, sequence, work.head, key + row, column)
                         .with_columns(width),
                     sums, shared.staging, row);
  }

  static __device__ __forceinline__ void sum_over_keys(const Params& params, uint32_t block) {
    const BackwardProblem& p = params.problem;
    const uint32_t slices = count_slices(p.head_dim);
    const auto column = static_cast<int>(block % slices) * kWideSide;
    Work work;
    if (!find_work(params.queries, block / slices, work)) return;
    const Sequence& sequence = work.sequence;
    const Range all = steps_over(key_tiles<kWideSide, kWideSide>(p.band, work), sequence.k_length);
    const Range span{max(all.begin, params.first_key),
                     min(all.end, params.first_key + params.length)};
    if (span.begin >= span.end) return;

    const int query = work.tile * kWideSide, kv_head = work.head / p.group;
    int key = span.begin - kWideDepth;
    const Fragment<kWideSide> sums = Stream::template multiply<Sum::kDownRows, Sum::kDownRows>(
        cuda::dynamic_shared<Shared>(), (span.end - span.begin) / kWideDepth, [&] {
          key += kWideDepth;
          return
              typename Stream::Sources{params.scores<T>(params.ds, sequence, work.head, key, query),
                                       key_rows<T>(p, p.k, sequence, kv_head, key, column)};
        });

    constexpr int kSlab = GradientBuffers::kSlab;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = query + 16 * cuda::warp_index() + lane_row() + 8 * half;
      if (own >= sequence.q_length) continue;
#pragma unroll
      for (int i = 2 * half; i < kWideSide / 2; i += 4) {
        if (column + column_of(i) >= p.head_dim) continue;
        cuda::add_to(
            params.buffers.dq_row(sequence, work.head, (column + column_of(i)) / kSlab, own) +
                GradientBuffers::position(own, column_of(i) + lane_column()),
            float2{sums.x[i], sums.x[i + 1]});
      }
    }
  }
};

struct PanelScratch {
  BackwardScratch shared;
  int64_t columns;
  int32_t length;
  uint16_t *weights, *ds;
};

// A panel has as many keys as fit in kPanelBytes, but so many at least that adding to dQ's sums
// does not take longer than the products.
inline PanelScratch take_panel_scratch(const BackwardProblem& p, WorkspaceCutter& cutter) {
  constexpr int64_t kPanelBytes = int64_t{272} << 20, kFewestKeys = 512;
  const BackwardKernel kernel{
      .dim = round_up(std::max(p.head_dim, kNarrowDim + 1), GradientBuffers::kSlab),
      .resident = 1,
      .tile = {kWideSide, kWideSide},
      .keys = kMaxTokens,
      .hopper = false,
      .has_maps = false,
      .instance = kAllFeatures};
  const int64_t columns =
      round_up<int64_t>(p.queries.total_rows(p.batch), 16) + int64_t{16} * p.batch;
  const int64_t each = std::max<int64_t>(columns * p.heads, 1);  // scores of a key
  const int64_t keys = round_up(p.keys.max_length, kWideSide);
  const int64_t room = std::max(kPanelBytes / 4, kFewestKeys * each);
  const int64_t scores = keys <= room / each ? keys * each : room;
  return {make_backward_scratch(p, kernel, cutter), columns,
          static_cast<int32_t>(scores / each / kWideSide * kWideSide),
          cutter.take<uint16_t>(scores), cutter.take<uint16_t>(scores)};
}

template <class Shape>
uint64_t WideBackward<Shape>::workspace_size(const BackwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  take_panel_scratch(problem, cutter);
  return cutter.bytes();
}

template <class Shape>
void WideBackward<Shape>::launch(const BackwardProblem& p, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const auto [scratch, columns, length, weights, ds] = take_panel_scratch(p, cutter);
  PanelParams params{p,
                     scratch.buffers,
                     scratch.own_queries.schedule,
                     scratch.keys.tiles.schedule,
                     weights,
                     ds,
                     columns,
                     0,
                     0};
  begin_backward(p, scratch, launch);
  for (; params.first_key < p.keys.max_length; params.first_key += length) {
    params.length = std::min(length, round_up(p.keys.max_length - params.first_key, kWideSide));
    cuda::with_16_bit_type(p.dtype, [&]<class T>(T) {
      using Scores = PanelScores<T, Shape>;
      using Gradients = PanelGradients<T, Shape>;
      static_assert(sizeof(typename Scores::Shared) <= kPortableSharedBytes);
      const int64_t tickets = params.queries.tickets;
      cuda::launch_kernel<tuned_kernel<Scores, 1>>(
          {tickets * params.tiles(), kWideThreads, sizeof(typename Scores::Shared)}, launch.stream,
          params);
      cuda::launch_kernel<tuned_kernel<Gradients, 2>>(
          {Gradients::count_key_blocks(params) + tickets * Gradients::count_slices(p.head_dim),
           kWideThreads, sizeof(typename Gradients::Shared)},
          launch.stream, params);
    });
  }
  end_backward(p, scratch, launch);
}

}  // namespace fastattn::attention
