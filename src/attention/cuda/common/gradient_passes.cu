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
  bool few = false;  // the blocks leave the card half empty
  bool first_keys_store = false;
  int32_t rounders = 0;                                  // blocks
  const uint4 *dk_parts = nullptr, *dv_parts = nullptr;  // [rows][Hkv][parts][D]
};

// Of the warp.
__device__ int first_query(const Work& work) {
  return work.tile * kTile + static_cast<int>(threadIdx.x / 32 * 16);
}

template <class T>
__device__ QueryPasses<T, 16, 4> passes_of(const Params& params, const Work& work) {
  return {params.problem, params.buffers, work.sequence, work.head, first_query(work)};
}

// Both passes run against the main kernel's order, so that each starts with what the last left in
// L2.
template <class T>
__global__ void __launch_bounds__(kThreads) begin_kernel(const __grid_constant__ Params params) {
  cuda::release_next_kernel();
  // Without a list, one block waits on behalf of the next kernel, which does need its own.
  if (params.tiles.list != nullptr || blockIdx.x == gridDim.x - 1) cuda::wait_for_previous_kernel();
  Work work;
  const auto index = static_cast<int>(gridDim.x - 1 - blockIdx.x);
  if (!params.tiles.find(index, work)) return;
  const Sequence& sequence = work.sequence;
  if (work.tile * kTile >= sequence.q_length) return;

  const auto passes = passes_of<T>(params, work);
  // It reads 64 features at a time, and few blocks cannot hide each other's waits.
  if (params.few && params.problem.value_dim > 64) passes.prefetch_outputs();
  passes.find_statistics();
  if (sequence.k_length == 0) passes.clear_dq();  // no tile of keys will write it
  if (params.background.is_paced() && index >= params.background.first) return;
  const int query = first_query(work);
  const Range keys = params.problem.band.keys(sequence, query, query);
  const bool is_stored = params.first_keys_store && keys.begin == 0 && keys.end > 0;
  if (!is_stored && !params.buffers.is_direct(sequence)) passes.clear_sums();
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
  const int32_t blocks =
      background.exists() && !background.is_paced() ? background.first : scratch.query_tiles.count;
  const bool few = blocks > 0 && blocks <= 4 * launch.parallelism, leads = few && !overlaps;
  if (!leads) normalise_large_rows(problem, scratch.buffers, overlaps, launch);
  const Params params{problem, scratch.query_tiles,     background, scratch.buffers,
                      few,     scratch.first_keys_store};
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    cuda::launch_kernel<begin_kernel<T>>({blocks, kThreads, 0, !leads && launch.overlaps},
                                         launch.stream, params);
  });
  if (leads) normalise_large_rows(problem, scratch.buffers, launch.overlaps, launch);
}

void end_backward(const BackwardProblem& problem, const BackwardScratch& scratch,
                  const Launch& launch) {
  const Background& background = scratch.background;
  const int32_t blocks_for_worker = background.is_paced() ? 6 : 4;
  int32_t rounders =
      background.exists() ? blocks_for_worker * background.workers : scratch.query_tiles.count;
  if (scratch.buffers.are_all_direct(problem)) rounders = 0;
  const Params params{problem,
                      scratch.query_tiles,
                      background,
                      scratch.buffers,
                      false,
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
