#include "attention/cuda/common/gradient_passes.h"
#include "attention/cuda/common/group_split.h"
#include "attention/cuda/common/query_passes.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

// A block takes a tile of one head.
constexpr int kTile = QueryTiles::kRows, kThreads = 128;
constexpr int kSlab = GradientBuffers::kSlab;

struct Params {
  BackwardProblem problem;
  QueryTiles tiles;
  Background background;
  GradientBuffers buffers;
  bool few = false;                                      // the blocks leave the card half empty
  int32_t rounders = 0;                                  // blocks
  const uint4 *dk_parts = nullptr, *dv_parts = nullptr;  // [rows][Hkv][parts][D]
};

template <class T>
__device__ QueryPasses<T, 4> passes_of(const Params& params, const Work& work) {
  const int query = work.tile * kTile + static_cast<int>(threadIdx.x / 32 * 16);
  return {params.problem, params.buffers, work.sequence, work.head, query};
}

// Both passes run against the main kernel's order, so that each starts with what the last left in
// L2.
template <class T>
__global__ void __launch_bounds__(kThreads) begin_kernel(const __grid_constant__ Params params) {
  cuda::release_next_kernel();
  // Without a list, one block waits on behalf of the next kernel, which does need its own.
  if (params.tiles.list != nullptr || blockIdx.x == gridDim.x - 1) cuda::wait_for_previous_kernel();
  Work work;
  if (!params.tiles.find(gridDim.x - 1 - blockIdx.x, work)) return;
  const Sequence& sequence = work.sequence;
  if (work.tile * kTile >= sequence.q_length) return;

  const auto passes = passes_of<T>(params, work);
  // It reads 64 features at a time, and few blocks cannot hide each other's waits.
  if (params.few && params.problem.value_dim > 64) passes.prefetch_outputs();
  passes.find_statistics();
  if (sequence.k_length == 0) passes.clear_dq();  // no tile of keys will write it
  if (!params.buffers.is_direct(sequence)) passes.clear_sums();
  if (params.background.exists() && threadIdx.x == 0) {
    const BackwardProblem& p = params.problem;
    atomicAdd(params.background.prepared + sequence.batch * p.kv_heads + work.head / p.group, 1);
  }
}

__host__ __device__ int32_t count_key_chunks(const BackwardProblem& p, int32_t width) {
  return static_cast<int32_t>(p.keys.total_rows(p.batch)) * p.kv_heads * (width / 8);
}

// A thread adds up the parts of 8 features of dk or of dv.
template <class T>
__device__ void add_parts(const Params& params, int index) {
  const BackwardProblem& p = params.problem;
  if (index >= count_key_chunks(p, p.head_dim + p.value_dim)) return;
  const int count = count_key_chunks(p, p.head_dim), parts = params.buffers.parts;
  const bool is_dk = index < count;
  const int own = is_dk ? index : index - count, across = (is_dk ? p.head_dim : p.value_dim) / 8;
  const int line = own / across, row = line / p.kv_heads;
  const uint4* from =
      (is_dk ? params.dk_parts : params.dv_parts) + line * parts * across + own % across;
  float sums[8] = {};
#pragma unroll 8
  for (int part = 0; part < parts; ++part) {
    cuda::Chunk<T> chunk;
    chunk.load(reinterpret_cast<const T*>(from + part * across));
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i] += chunk.get(i);
  }
  const Rows& to = is_dk ? p.dk : p.dv;
  cuda::Chunk<T>::of([&](int i) { return sums[i]; })
      .store(to.row<T>(row / p.keys.extent, row % p.keys.extent, line % p.kv_heads) +
             own % across * 8);
}

// The blocks after the rounders take the parts.
template <class T>
__global__ void __launch_bounds__(kThreads) end_kernel(const __grid_constant__ Params params) {
  cuda::wait_for_previous_kernel();
  const int block = static_cast<int>(blockIdx.x);
  if (const int extra = block - params.rounders; extra >= 0)
    return add_parts<T>(params, extra * kThreads + static_cast<int>(threadIdx.x));
  int index = params.rounders - 1 - block;
  if (const Background& background = params.background; background.exists())
    index = block + background.rounded[block % background.workers] * background.workers;
  for (Work work; params.tiles.find(index, work); index += params.rounders) {
    if (!params.buffers.is_direct(work.sequence)) passes_of<T>(params, work).round_sums();
  }
}

QueryTiles tiles_of(const Schedule& queries) {
  const int32_t spread = queries.list != nullptr ? 1 : queries.alike.tiles;
  return {queries.list, queries.alike.sequence, spread, queries.heads, queries.tickets};
}

// Takes a ragged batch as one sequence, and so can run beside the kernel that makes the lists.
QueryTiles over_all_tokens(const BackwardProblem& problem) {
  const int32_t tokens = problem.queries.extent, tiles = ceil_div(tokens, kTile);
  const Sequence all{0, 0, tokens, 0, problem.keys.max_length};
  return {nullptr, all, tiles, problem.heads, tiles * problem.heads};
}

int64_t count_counters(const BackwardProblem& problem) {
  return 1 + int64_t{2} * problem.batch * problem.kv_heads + int64_t{3} * problem.multiprocessors;
}

// The keys that the main kernel's tiles cover for a typical query.
int64_t typical_keys(const BackwardProblem& p, const BackwardScratch& scratch) {
  const TileSize tile = scratch.kernel.tile;
  if (p.gather != nullptr)
    return int64_t{scratch.keys.table.length} * kSlot * tile.keys / p.queries.extent;
  // Long sequences have more of the tokens.
  const auto length = [&](const SequenceAxis& axis) {
    return static_cast<int32_t>((axis.total_rows(p.batch) / p.batch + axis.max_length) / 2);
  };
  const int32_t middle = length(p.queries) / 2;
  const Range keys =
      p.band.keys({0, 0, length(p.queries), 0, length(p.keys)}, middle, middle + tile.keys / 2);
  return keys.end - keys.begin;
}

// How many tiles of queries the blocks begin with. With a list, that is an estimate.
int64_t count_first_tiles(const BackwardProblem& p, const BackwardScratch& scratch,
                          int32_t blocks) {
  const auto& [tiling, keys] = scratch.keys.tiles;
  const int32_t tickets = blocks * (keys.pairing_blocks > 0 ? 4 : 2);
  const int64_t each = int64_t{scratch.query_tiles.spread} * p.group;
  if (keys.list != nullptr) {
    const int32_t heads = tiling.section(p.queries.max_length, p.kv_heads);
    return round_up(tickets, heads * ceil_div(p.keys.max_length, tiling.tile)) * each;
  }
  const int64_t all = int64_t{p.batch} * p.kv_heads;
  const int64_t begun = round_up(ceil_div(tickets, keys.alike.tiles), keys.alike.section);
  // The last heads may start early, and the spare warps are some three times as fast as the rest.
  return std::max(begun, all - 3 * (all - keys.head_start.heads)) * each;
}

// The kernels that make the schedules and the map. Returns whether the next may overlap them.
bool prepare_scores(const BackwardProblem& problem, const BackwardScratch& scratch,
                    std::initializer_list<TiledSchedule> schedules, const Launch& launch) {
  bool prepared =
      !map_prepares(problem, scratch.map) && prepare_backward(scratch.split, schedules, launch);
  prepared |=
      fill_tile_map(problem, scratch.kernel.tile, true, scratch.map,
                    scratch.keys.tiles.schedule.header, prepared && launch.overlaps, launch);
  return prepared && launch.overlaps;
}

}  // namespace

BackwardScratch make_backward_scratch(const BackwardProblem& problem, const BackwardKernel& kernel,
                                      WorkspaceCutter& cutter) {
  BackwardScratch scratch{};
  scratch.kernel = kernel;
  const bool is_wide = kernel.dim > kNarrowDim;
  const int32_t parts =
      is_wide ? 1 : count_group_parts(problem, kernel.tile.queries, kernel.keys, kernel.resident);
  scratch.split = is_wide ? problem : split_groups(problem, parts, cutter);
  scratch.keys = own_tiles(scratch.split, cutter, Axis::kKeys, kernel.keys, kernel.hopper,
                           problem.deterministic);
  scratch.queries = schedule_queries(problem, cutter, kTile);
  scratch.query_tiles = tiles_of(scratch.queries.schedule);
  if (kernel.hopper) scratch.counters = cutter.take<int32_t>(count_counters(problem));
  if (is_wide) scratch.own_queries = schedule_queries(problem, cutter, kernel.tile.queries);
  if (kernel.has_maps) scratch.map = take_tile_map(problem, kernel.tile, cutter);
  GradientBuffers& buffers = scratch.buffers = GradientBuffers::by_query(problem, cutter);
  buffers.parts = parts;
  if ((kernel.instance & kBiasGradient) != 0 && kernel.dim <= 128 && suits_bias_sink(problem))
    scratch.bias_sink = make_bias_sink(problem, buffers.bias_sums);
  if (problem.dtype == FASTATTN_DTYPE_FLOAT16 && problem.keys.max_length > GradientBound::kLongRow)
    buffers.bounds = cutter.take<GradientBound>(int64_t{problem.batch} * problem.kv_heads);
  buffers.slabs = kernel.dim / kSlab;
  // A direct sequence skips no tile, and those that a block mask hides may hold NaN.
  if (kernel.hopper && problem.gather == nullptr && !problem.has(kBlockMask))
    buffers.direct_keys = kernel.keys;
  buffers.large = cutter.take<uint8_t>(GradientBuffers::kLargeFlags);
  buffers.lse = cutter.take<float>(buffers.rows * problem.heads);
  buffers.semaphore_rows = problem.deterministic ? buffers.rows / 16 + problem.batch : 0;
  buffers.semaphores = cutter.take<int32_t>(2 * buffers.semaphore_rows * problem.heads);
  buffers.dq = cutter.take<float>(buffers.rows * problem.heads * kernel.dim);
  if (buffers.are_all_direct(problem)) {
    // A tile of keys then writes every row of dq, so the first pass needs nothing from the lengths.
    scratch.keys.tiles.tiling.lists_empty = true;
    if (problem.queries.ragged && problem.dsinks.data == nullptr)
      scratch.query_tiles = over_all_tokens(problem);
  }
  return scratch;
}

void plan_background(const BackwardProblem& p, int32_t blocks, int32_t spares,
                     BackwardScratch& scratch) {
  const auto& [tiling, keys] = scratch.keys.tiles;
  if (p.deterministic || scratch.buffers.parts > 1 || keys.batch_first) return;
  // Passes over few queries are shorter than the waits that would hide them.
  constexpr int64_t kLeastFeatures = 128 * 128;
  if (int64_t{scratch.query_tiles.count} * scratch.kernel.dim < kLeastFeatures) return;
  if (keys.tickets < 4 * blocks || p.queries.extent == 0) return;
  // The spare warps prepare a query in about the time that the consumers take for kPace keys. The
  // first pass takes the share that they would be late for. A map may hide most keys.
  constexpr int64_t kPace = 1500, kLeastKeys = 400, kMappedKeys = 600;
  const int64_t covered = std::min(typical_keys(p, scratch),
                                   has_tile_map(p, scratch.kernel.tile) ? kMappedKeys : kPace);
  if (covered < kLeastKeys) return;

  QueryTiles& tiles = scratch.query_tiles;
  if (keys.list != nullptr) {
    // The list of keys must serve for the queries, since it gives the order.
    const int32_t spread = tiling.tile / kTile;
    const int64_t count = int64_t{keys.tickets} * spread * p.group;
    if (p.queries.table != p.keys.table || p.queries.table_stride != p.keys.table_stride ||
        count > INT32_MAX)
      return;
    tiles = {keys.list, {}, spread, p.heads, static_cast<int32_t>(count)};
  }
  const int64_t first = std::clamp<int64_t>(count_first_tiles(p, scratch, blocks),
                                            tiles.count * (kPace - covered) / kPace, tiles.count);
  const int64_t heads = int64_t{p.batch} * p.kv_heads;
  scratch.background = {.drawn = scratch.counters,
                        .prepared = scratch.counters + 1,
                        .summed = scratch.counters + 1 + heads,
                        .rounded = scratch.counters + 1 + 2 * heads,
                        .workers = blocks * spares,
                        .first = static_cast<int32_t>(first)};
}

void begin_backward_alone(const BackwardProblem& problem, const BackwardScratch& scratch,
                          const Launch& launch) {
  open_bias_sink(problem, scratch.bias_sink, launch.stream);
  const bool overlaps = prepare_scores(problem, scratch, {scratch.keys.tiles}, launch);
  normalise_large_rows(problem, scratch.buffers, overlaps, launch);
}

void begin_backward(const BackwardProblem& problem, const BackwardScratch& scratch,
                    const Launch& launch) {
  cuda::clear(scratch.buffers.semaphores, 2 * scratch.buffers.semaphore_rows * problem.heads,
              launch.stream);
  const Background& background = scratch.background;
  if (background.exists()) cuda::clear(scratch.counters, count_counters(problem), launch.stream);
  begin_sinks_gradient(problem, scratch.buffers, launch.stream);
  open_bias_sink(problem, scratch.bias_sink, launch.stream);
  bound_gradients(problem, scratch.buffers, launch);
  const auto prepare = [&](std::initializer_list<TiledSchedule> schedules) {
    return prepare_scores(problem, scratch, schedules, launch);
  };
  const bool overlaps = scratch.own_queries.schedule.list != nullptr
                            ? prepare({scratch.keys.tiles, scratch.queries, scratch.own_queries})
                        : scratch.query_tiles.list != nullptr && !background.exists()
                            ? prepare({scratch.keys.tiles, scratch.queries})
                            : prepare({scratch.keys.tiles});

  // Either pass may run under the other. The longer goes first, unless it would leave no room.
  const int32_t blocks = background.exists() ? background.first : scratch.query_tiles.count;
  const bool few = blocks > 0 && blocks <= 4 * launch.parallelism, leads = few && !overlaps;
  if (!leads) normalise_large_rows(problem, scratch.buffers, overlaps, launch);
  const Params params{problem, scratch.query_tiles, background, scratch.buffers, few};
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    cuda::launch_kernel<begin_kernel<T>>({blocks, kThreads, 0, !leads && launch.overlaps},
                                         launch.stream, params);
  });
  if (leads) normalise_large_rows(problem, scratch.buffers, launch.overlaps, launch);
}

void end_backward(const BackwardProblem& problem, const BackwardScratch& scratch,
                  const Launch& launch) {
  const Background& background = scratch.background;
  int32_t rounders = background.exists() ? 4 * background.workers : scratch.query_tiles.count;
  if (scratch.buffers.are_all_direct(problem)) rounders = 0;
  const Params params{problem,
                      scratch.query_tiles,
                      background,
                      scratch.buffers,
                      false,
                      rounders,
                      static_cast<const uint4*>(scratch.split.dk.data),
                      static_cast<const uint4*>(scratch.split.dv.data)};
  const int32_t adders =
      scratch.buffers.parts > 1
          ? ceil_div(count_key_chunks(problem, problem.head_dim + problem.value_dim), kThreads)
          : 0;
  const cuda::Grid grid{int64_t{rounders} + adders, kThreads, 0, scratch.kernel.hopper};
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    cuda::launch_kernel<end_kernel<T>>(cuda::spread(grid, launch.parallelism), launch.stream,
                                       params);
  });
  if (scratch.bias_sink.target.data != nullptr) {
    close_bias_sink(problem, scratch.bias_sink, launch.stream);
  } else {
    bias_gradient_mma(problem, scratch.buffers, launch.stream);
  }
  end_sinks_gradient(problem, scratch.buffers, launch.stream);
}

}  // namespace fastattn::attention
