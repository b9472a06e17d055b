// What both kernels of forward for wide heads share: the choice of splits, and their merge.
#include "attention/cuda/common/prepare.h"
#include "attention/cuda/decode/own_lengths.h"
#include "attention/cuda/decode/split_sums.cuh"
#include "attention/cuda/wide/latent.h"
#include "attention/cuda/wide/packed_rows.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kMergeThreads = 128;
constexpr int kMostWaves = 2;  // of blocks that leave results to merge
// A split is worth this many keys. A block's start and end take as long, and so does the merge.
constexpr int kFewestKeys = 128;

template <class T>
__global__ void __launch_bounds__(kMergeThreads)
    merge_wide_kernel(const __grid_constant__ WideParams params) {
  const ForwardProblem& p = params.problem;
  cuda::release_next_kernel();
  const auto thread = static_cast<uint32_t>(cuda::grid_thread());
  const uint32_t chunk = thread / params.lanes, index = chunk / (p.value_dim / 8);
  const auto column = static_cast<int>(chunk % (p.value_dim / 8) * 8),
             row = static_cast<int>(index % params.rows);
  // The previous kernel has waited for the schedule before it let this one start.
  const PackedRows rows(params, index / params.rows);
  T* const out = rows.found() ? rows.address<T>(p.out, row) : nullptr;
  const bool exists = out != nullptr;
  float* const lse =
      exists && column == 0 && p.lse.data != nullptr ? rows.address<float>(p.lse, row) : nullptr;
  const float sink =
      exists && p.sinks.data != nullptr ? p.sinks[rows.at(row).head] : -cuda::kInfinity;
  cuda::wait_for_previous_kernel();

  const float unit = score_unit<kOptions>(p);
  const SplitSum sum =
      sum_splits(params, rows.slot(row, 0), exists ? params.splits : 0, column, params.lanes, unit);
  if (!exists || thread % params.lanes != 0) return;
  const bool is_empty = sum.weight == 0;
  const WithSink total = with_sink(sink, sum.peak, is_empty ? 0.0F : __logf(sum.weight), unit);
  if (lse != nullptr) *lse = total.lse;
  const float factor = is_empty ? 0.0F : total.share * cuda::fast_reciprocal(sum.weight);
  cuda::Chunk<T>::of([&](int i) { return sum.out[i] * factor; }).store(out + column);
}

// Rows of results that the workspace holds. It never shrinks as an extent grows.
int64_t partial_rows(const ForwardProblem& p, const WideKernel& kernel) {
  const int64_t room = int64_t{kMostWaves} * p.multiprocessors * kernel.rows;
  const int64_t splits = p.batch_invariant ? 1 : ceil_div(p.keys.max_length, kFewestKeys);
  const int64_t rows = (p.queries.total_rows(p.batch) + p.batch) * p.heads;
  return splits > 1 ? std::min(std::min(rows * kernel.rows, room) * splits, room) : 0;
}

int32_t choose_splits(const WideParams& params, const WideKernel& kernel) {
  const ForwardProblem& p = params.problem;
  const int64_t room = partial_rows(p, kernel), blocks = p.multiprocessors;
  const Range seen = p.seen_keys({0, 0, p.queries.max_length, 0, p.keys.max_length});
  const int64_t keys = std::max(seen.end - seen.begin, 1), tickets = params.schedule.tickets;
  const auto time = [&](int64_t splits) {
    return ceil_div<int64_t>(tickets * splits, blocks) * (ceil_div(keys, splits) + kFewestKeys) +
           (splits > 1 ? kFewestKeys : 0);
  };
  const int64_t most = std::min(room / std::max<int64_t>(tickets * params.rows, 1),
                                ceil_div<int64_t>(keys, kFewestKeys));
  int64_t best = 1;
  for (int64_t waves = 1; waves <= 4 * kMostWaves && tickets > 0; ++waves) {
    const int64_t splits = std::min(waves * blocks / tickets, most);
    if (splits > 1 && time(splits) < time(best)) best = splits;
  }
  return static_cast<int32_t>(best);
}

// The schedule comes last: it is largest for tiles of one query, which is what its size allows for.
struct Scratch {
  float *out, *totals;
  TiledSchedule tiles;
};

Scratch take_scratch(const ForwardProblem& p, const WideKernel& kernel, int32_t queries,
                     int32_t teams, WorkspaceCutter& cutter) {
  const int64_t rows = partial_rows(p, kernel);
  const Tiling tiling{.axis = Axis::kQueries,
                      .tile = queries,
                      .heads = p.kv_heads * teams,
                      .sharing = teams,
                      .streamed_bytes = int64_t{2} * (p.head_dim + p.value_dim),
                      .uneven = p.band.bounded() || teams > 1};
  return {cutter.take<float>(rows * p.value_dim), cutter.take<float>(2 * rows),
          make_schedule(p.layout(), tiling, cutter)};
}

}  // namespace

uint64_t wide_forward_workspace(const ForwardProblem& problem, const WideKernel& kernel) {
  WorkspaceCutter cutter(nullptr);
  take_scratch(problem, kernel, 1, 1, cutter);
  return cutter.bytes();
}

void wide_forward(const ForwardProblem& p, const WideKernel& kernel, const Launch& launch) {
  WideParams params{};
  params.problem = p;
  params.teams = ceil_div(p.group, kernel.rows);
  params.heads = ceil_div(p.group, params.teams);
  params.queries = kernel.rows / params.heads;
  params.rows = std::min(params.queries, p.queries.max_length) * params.heads;
  WorkspaceCutter cutter(launch.workspace);
  const ForwardProblem scheduled = wide_reads_own_lengths(p) ? without_lengths(p) : p;
  const Scratch scratch = take_scratch(scheduled, kernel, params.queries, params.teams, cutter);
  params.schedule = scratch.tiles.schedule;
  params.splits = choose_splits(params, kernel);
  params.lanes = lanes_for_splits(params.splits);
  params.out = scratch.out;
  params.totals = scratch.totals;
  params.is_latent = is_latent(p);
  params.reads_once = p.queries.max_length <= params.queries;
  params.is_plain = p.features() == kPlain;
  params.problem.scale_waits |= params.is_plain;
  kernel.map_keys(params);

  const bool prepared = prepare_forward(scheduled, {scratch.tiles}, launch);
  kernel.launch(params, prepared && launch.overlaps, launch.stream);
  if (params.splits == 1) return;
  const int64_t threads =
      int64_t{params.schedule.tickets} * params.rows * (p.value_dim / 8) * params.lanes;
  cuda::with_16_bit_type(p.dtype, [&]<class T>(T) {
    cuda::launch_kernel<merge_wide_kernel<T>>(
        {ceil_div<int64_t>(threads, kMergeThreads), kMergeThreads, 0, launch.overlaps},
        launch.stream, params);
  });
}

}  // namespace fastattn::attention
