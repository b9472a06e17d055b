#include "attention/cuda/common/gradient_passes.h"
#include "cuda/ptx/numeric.cuh"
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
};

// Both passes run against the main kernel's order, so that each starts with what the last left in
// L2.
__device__ uint32_t reversed_ticket() { return gridDim.x - 1 - blockIdx.x; }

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
  const auto& [p, schedule, buffers] = params;
  cuda::release_next_kernel();
  // Without a list, one block waits on behalf of the next kernel, which does need its own.
  if (schedule.list != nullptr || blockIdx.x == gridDim.x - 1) cuda::wait_for_previous_kernel();
  Work work;
  if (!find_work(schedule, reversed_ticket(), work)) return;
  const Sequence& sequence = work.sequence;

  // Lane r of a row's eight reports the thread's row r.
  const int own_row = static_cast<int>(threadIdx.x % 8);
  const int own_query = first_query(work) + own_row * kRowStep;
  const bool reports = own_row < kRowsEach && own_query < sequence.q_length;
  const float lse =
      reports ? *p.lse.row<float>(sequence.batch, sequence.q_start + own_query, work.head) : 0;

  float sums[kRowsEach] = {};
  for (int feature = first_feature(); feature < p.head_dim; feature += 64) {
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
    buffers.lse[index] = base_2_lse(lse, p.dtype, buffers.gain(p, sequence, work.head / p.group));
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
      for (int slab = 0; slab < buffers.slabs; ++slab) {
        reinterpret_cast<float4*>(buffers.dq_row(sequence, work.head, slab, query))[own_row] = {};
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) end_kernel(const __grid_constant__ Params params) {
  const auto& [p, schedule, buffers] = params;
  cuda::wait_for_previous_kernel();
  Work work;
  if (!find_work(schedule, reversed_ticket(), work) || buffers.is_direct(work.sequence)) return;
  const float scale = p.scale * buffers.without_gain(p, work.sequence, work.head / p.group);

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

}  // namespace

BackwardScratch make_backward_scratch(const BackwardProblem& problem, int keys, int dim,
                                      bool hopper, WorkspaceCutter& cutter) {
  BackwardScratch scratch{};
  scratch.keys = own_tiles(problem, cutter, Axis::kKeys, keys, hopper, problem.deterministic);
  scratch.queries = schedule_queries(problem, cutter, kTile);
  scratch.overlapped = hopper;
  GradientBuffers& buffers = scratch.buffers = GradientBuffers::by_query(problem, cutter);
  if (problem.dtype == FASTATTN_DTYPE_FLOAT16 && problem.keys.max_length > GradientBound::kLongRow)
    buffers.bounds = cutter.take<GradientBound>(int64_t{problem.batch} * problem.kv_heads);
  buffers.slabs = dim / kSlab;
  buffers.direct_keys = hopper && problem.gather == nullptr ? keys : 0;
  buffers.lse = cutter.take<float>(buffers.rows * problem.heads);
  buffers.semaphore_rows = problem.deterministic ? buffers.rows / 16 + problem.batch : 0;
  buffers.semaphores = cutter.take<int32_t>(2 * buffers.semaphore_rows * problem.heads);
  buffers.dq = cutter.take<float>(buffers.rows * problem.heads * dim);
  if (buffers.are_all_direct(problem)) {
    // A tile of keys then writes every row of dq, so the first pass needs nothing from the lengths.
    scratch.keys.tiles.tiling.lists_empty = true;
    if (problem.queries.ragged && problem.dsinks.data == nullptr)
      scratch.queries.schedule = over_all_tokens(problem);
  }
  return scratch;
}

void begin_backward(const BackwardProblem& problem, const BackwardScratch& scratch,
                    const Launch& launch) {
  cuda::clear(scratch.buffers.semaphores, 2 * scratch.buffers.semaphore_rows * problem.heads,
              launch.stream);
  begin_sinks_gradient(problem, scratch.buffers, launch.stream);
  bound_gradients(problem, scratch.buffers, launch);
  const bool prepared =
      scratch.queries.schedule.list != nullptr
          ? prepare_backward(problem, {scratch.keys.tiles, scratch.queries}, launch)
          : prepare_backward(problem, {scratch.keys.tiles}, launch);
  normalise_large_rows(problem, scratch.buffers, prepared && launch.overlaps, launch);
  const Params params{problem, scratch.queries.schedule, scratch.buffers};
  const cuda::Grid grid{params.schedule.tickets, kThreads, 0, launch.overlaps};
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    cuda::launch_kernel<begin_kernel<T>>(grid, launch.stream, params);
  });
}

void end_backward(const BackwardProblem& problem, const BackwardScratch& scratch,
                  const Launch& launch) {
  if (!scratch.buffers.are_all_direct(problem)) {
    const Params params{problem, scratch.queries.schedule, scratch.buffers};
    const cuda::Grid grid{params.schedule.tickets, kThreads, 0, scratch.overlapped};
    cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
      cuda::launch_kernel<end_kernel<T>>(grid, launch.stream, params);
    });
  }
  bias_gradient_mma(problem, scratch.buffers, launch.stream);
  end_sinks_gradient(problem, scratch.buffers, launch.stream);
}

}  // namespace fastattn::attention
