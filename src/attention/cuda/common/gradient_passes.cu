#include "attention/cuda/common/gradient_passes.h"
#include "attention/cuda/common/group_split.h"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/streaming.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

// A block takes a tile of one head. Eight lanes share a row, 8 features each at a time, and every
// thread works on several rows at once to keep enough loads in flight.
constexpr int kTile = 64, kThreads = 128;
constexpr int kRowStep = kThreads / 8, kRowsEach = kTile / kRowStep;
constexpr int kSlab = GradientBuffers::kSlab;

struct Params {
  BackwardProblem problem;
  Schedule schedule;
  GradientBuffers buffers;
  const uint4 *dk_parts = nullptr, *dv_parts = nullptr;  // [rows][Hkv][parts][D]
};

// Both passes run against the main kernel's order, so that each starts with what the last left in
// L2.
__device__ uint32_t reversed_ticket(const Schedule& schedule) {
  return schedule.tickets - 1 - blockIdx.x;
}

__device__ int first_query(const Work& work) {
  return work.tile * kTile + static_cast<int>(threadIdx.x / 8);
}

__device__ int first_feature() { return static_cast<int>(threadIdx.x % 8 * 8); }

template <class T>
__device__ uint4* chunk(const Rows& rows, const Work& work, int query, int feature) {
  const Sequence& sequence = work.sequence;
  return reinterpret_cast<uint4*>(rows.row<T>(sequence.batch, sequence.q_start + query, work.head) +
                                  feature);
}

template <class T>
__global__ void __launch_bounds__(kThreads) begin_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  const Schedule& schedule = params.schedule;
  const GradientBuffers& buffers = params.buffers;
  cuda::release_next_kernel();
  // Without a list, one block waits on behalf of the next kernel, which does need its own.
  if (schedule.list != nullptr || blockIdx.x == gridDim.x - 1) cuda::wait_for_previous_kernel();
  Work work;
  if (!find_work(schedule, reversed_ticket(schedule), work)) return;
  const Sequence& sequence = work.sequence;

  // Lane r of a row's eight reports the thread's row r.
  const int own_row = static_cast<int>(threadIdx.x % 8);
  const int own_query = first_query(work) + own_row * kRowStep;
  const bool reports = own_row < kRowsEach && own_query < sequence.q_length;
  const float lse =
      reports ? *p.lse.row<float>(sequence.batch, sequence.q_start + own_query, work.head) : 0;

  float sums[kRowsEach] = {};
  for (int feature = first_feature(); feature < p.value_dim; feature += 64) {
    uint4 out[kRowsEach] = {}, dout[kRowsEach] = {};
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) {
      const int query = first_query(work) + r * kRowStep;
      if (query >= sequence.q_length) continue;
      out[r] = cuda::load_once(chunk<T>(p.out, work, query, feature));
      dout[r] = *chunk<T>(p.dout, work, query, feature);
    }
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) sums[r] = cuda::add_dot<T>(sums[r], out[r], dout[r]);
  }
  float delta = 0;
#pragma unroll
  for (int r = 0; r < kRowsEach; ++r) {
    const float sum = cuda::lanes_sum<8>(sums[r]);
    if (r == own_row) delta = sum;
  }
  if (reports) {
    const int64_t index = buffers.index(sequence, work.head, own_query);
    buffers.lse[index] = base_2_lse(lse, p.dtype, buffers.gain(p, sequence, work.head));
    if (p.dlse.data != nullptr && lse != -cuda::kInfinity)
      delta -= *p.dlse.row<float>(sequence.batch, sequence.q_start + own_query, work.head);
    buffers.delta[index] = delta;
  }

  const int end = min((work.tile + 1) * kTile, sequence.q_length);
  for (int query = first_query(work); query < end; query += kRowStep) {
    if (sequence.k_length == 0) {  // no tile of keys will write dq
      for (int feature = first_feature(); feature < p.head_dim; feature += 64) {
        *chunk<T>(p.dq, work, query, feature) = {};
      }
    } else if (!buffers.is_direct(sequence)) {
      for (int slab = 0; slab * kSlab < p.head_dim; ++slab) {
        reinterpret_cast<float4*>(buffers.dq_row(sequence, work.head, slab, query))[own_row] = {};
      }
    }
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

// The blocks after the schedule's take the parts.
template <class T>
__global__ void __launch_bounds__(kThreads) end_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  const Schedule& schedule = params.schedule;
  const GradientBuffers& buffers = params.buffers;
  cuda::wait_for_previous_kernel();
  if (const int extra = static_cast<int>(blockIdx.x) - schedule.tickets; extra >= 0)
    return add_parts<T>(params, extra * kThreads + static_cast<int>(threadIdx.x));
  Work work;
  if (!find_work(schedule, reversed_ticket(schedule), work) || buffers.is_direct(work.sequence))
    return;
  const float scale = p.scale * buffers.without_gain(p, work.sequence, work.head);

  for (int feature = first_feature(); feature < p.head_dim; feature += 64) {
    float4 sums[kRowsEach][2];
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) {
      const int query = first_query(work) + r * kRowStep;
      if (query >= work.sequence.q_length) continue;
      const auto* source = reinterpret_cast<const float4*>(
          buffers.dq_row(work.sequence, work.head, feature / kSlab, query) +
          GradientBuffers::position(query, feature));
      sums[r][0] = source[0];
      sums[r][1] = source[1];
    }
    const auto pair = [scale](float low, float high) {
      return cuda::pack_pair<T>(low * scale, high * scale);
    };
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) {
      const int query = first_query(work) + r * kRowStep;
      if (query >= work.sequence.q_length) continue;
      const auto& [a, b] = sums[r];
      *chunk<T>(p.dq, work, query, feature) = {pair(a.x, a.y), pair(a.z, a.w), pair(b.x, b.y),
                                               pair(b.z, b.w)};
    }
  }
}

// Takes a ragged batch as one sequence, and so can run beside the kernel that makes the lists.
Schedule over_all_tokens(const BackwardProblem& problem) {
  const int32_t tokens = problem.queries.extent, tiles = ceil_div(tokens, kTile);
  Schedule schedule{};
  schedule.alike = {{1, 0, tokens, 0, problem.keys.max_length}, 0, tiles, problem.heads};
  schedule.heads = problem.heads;
  schedule.tickets = tiles * problem.heads;
  return schedule;
}

// The kernels before the one that finds the statistics.
void prepare_scores(const BackwardProblem& problem, const BackwardScratch& scratch,
                    std::initializer_list<TiledSchedule> schedules, const Launch& launch) {
  bool prepared =
      !map_prepares(problem, scratch.map) && prepare_backward(scratch.split, schedules, launch);
  prepared |=
      fill_tile_map(problem, scratch.kernel.tile, true, scratch.map,
                    scratch.keys.tiles.schedule.header, prepared && launch.overlaps, launch);
  normalise_large_rows(problem, scratch.buffers, prepared && launch.overlaps, launch);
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
  buffers.lse = cutter.take<float>(buffers.rows * problem.heads);
  buffers.semaphore_rows = problem.deterministic ? buffers.rows / 16 + problem.batch : 0;
  buffers.semaphores = cutter.take<int32_t>(2 * buffers.semaphore_rows * problem.heads);
  buffers.dq = cutter.take<float>(buffers.rows * problem.heads * kernel.dim);
  if (buffers.are_all_direct(problem)) {
    // A tile of keys then writes every row of dq, so the first pass needs nothing from the lengths.
    scratch.keys.tiles.tiling.lists_empty = true;
    if (problem.queries.ragged && problem.dsinks.data == nullptr)
      scratch.queries.schedule = over_all_tokens(problem);
  }
  return scratch;
}

void begin_backward_alone(const BackwardProblem& problem, const BackwardScratch& scratch,
                          const Launch& launch) {
  prepare_scores(problem, scratch, {scratch.keys.tiles}, launch);
}

void begin_backward(const BackwardProblem& problem, const BackwardScratch& scratch,
                    const Launch& launch) {
  cuda::clear(scratch.buffers.semaphores, 2 * scratch.buffers.semaphore_rows * problem.heads,
              launch.stream);
  begin_sinks_gradient(problem, scratch.buffers, launch.stream);
  open_bias_sink(problem, scratch.bias_sink, launch.stream);
  bound_gradients(problem, scratch.buffers, launch);
  if (scratch.own_queries.schedule.list != nullptr) {
    prepare_scores(problem, scratch, {scratch.keys.tiles, scratch.queries, scratch.own_queries},
                   launch);
  } else if (scratch.queries.schedule.list != nullptr) {
    prepare_scores(problem, scratch, {scratch.keys.tiles, scratch.queries}, launch);
  } else {
    prepare_scores(problem, scratch, {scratch.keys.tiles}, launch);
  }
  const Params params{problem, scratch.queries.schedule, scratch.buffers};
  const cuda::Grid grid{params.schedule.tickets, kThreads, 0, launch.overlaps};
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    cuda::launch_kernel<begin_kernel<T>>(grid, launch.stream, params);
  });
}

void end_backward(const BackwardProblem& problem, const BackwardScratch& scratch,
                  const Launch& launch) {
  Params params{problem, scratch.queries.schedule, scratch.buffers,
                static_cast<const uint4*>(scratch.split.dk.data),
                static_cast<const uint4*>(scratch.split.dv.data)};
  if (scratch.buffers.are_all_direct(problem)) params.schedule.tickets = 0;
  const int32_t adders =
      scratch.buffers.parts > 1
          ? ceil_div(count_key_chunks(problem, problem.head_dim + problem.value_dim), kThreads)
          : 0;
  const cuda::Grid grid{int64_t{params.schedule.tickets} + adders, kThreads, 0,
                        scratch.kernel.hopper};
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    cuda::launch_kernel<end_kernel<T>>(grid, launch.stream, params);
  });
  if (scratch.bias_sink.target.data != nullptr) {
    close_bias_sink(problem, scratch.bias_sink, launch.stream);
  } else {
    bias_gradient_mma(problem, scratch.buffers, launch.stream);
  }
  end_sinks_gradient(problem, scratch.buffers, launch.stream);
}

}  // namespace fastattn::attention
