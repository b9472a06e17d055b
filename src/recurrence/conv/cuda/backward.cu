// The short convolution's gradients. The main kernel writes dx and each run's part of the filter's
// gradient, a second one adds those up, and a third sees to the gradients of the states.
#include "recurrence/conv/cuda/token_lanes.cuh"
#include "recurrence/conv/kernels.h"

namespace fastattn::recurrence {
namespace conv {
namespace {

// Each run reads W - 1 tokens of both its neighbours, and writes its parts.
constexpr int kLongestRun = 256;
constexpr int kSlices = 16;  // warps that share the parts of 32 sums

struct BackwardParams {
  ConvBackwardProblem problem;
  Runs runs;
  float* parts;  // [runs, W + 1, C]: the taps, then the bias
};

template <class A>
struct FilterGradient {
  Values<A::kWidth> weights[A::kTaps], bias;
};

template <class A>
__device__ __forceinline__ void store_parts(const BackwardParams& params, const Run& run,
                                            const FilterGradient<A>& filter) {
  const ConvProblem& p = params.problem;
  const float blank = run.member.faulty() ? nanf("") : 0.0F;
  const int skipped = A::kTaps - p.taps;
  float* const parts = params.parts + int64_t{run.index} * (p.taps + 1) * p.channels + run.channel;
#pragma unroll
  for (int tap = 0; tap <= A::kTaps; ++tap) {
    if (tap < skipped) continue;
    const auto& sums = tap < A::kTaps ? filter.weights[tap % A::kTaps] : filter.bias;
#pragma unroll
    for (int c = 0; c < A::kWidth; ++c)
      parts[int64_t{tap - skipped} * p.channels + c] = sums.x[c] + blank;
  }
}

// A token's sum completes dx of the input kTaps - 1 before it, so the walk goes that far past the
// run. The loads are a group ahead, as in forward.
template <class A>
__device__ __forceinline__ FilterGradient<A> walk(const BackwardParams& params, const Run& run,
                                                  const Place& place,
                                                  typename A::Shared (&shared)[2]) {
  constexpr int kTaps = A::kTaps, kPast = kTaps - 1;
  const ConvBackwardProblem& p = params.problem;
  const int length = run.member.length;
  const Range rows = run.rows(run.begin, min(run.begin + params.runs.length, length));
  const int readable = min(rows.end + p.taps - 1, run.member.start + length) - rows.begin;
  typename A::Reader x(p.x, place, shared[0], rows.begin), dy(p.dy, place, shared[1], rows.begin);
  x.request(readable);
  dy.request(readable);
  const Past<A> past(p, params.runs, run, run.begin);
  Window<A> window(p, run.channel);
  past.fill(window, p.dtype);

  FilterGradient<A> filter{};
  Values<A::kWidth> dinputs[kTaps]{};  // of window.x
  typename A::Writer dx(p.dx, place, shared[0], rows.begin - kPast, rows);
  const int count = rows.end - rows.begin;
  for (int first = 0; first < count + kPast; first += A::kGroup) {
    x.advance();
    dy.advance();
    x.request(readable - first - A::kGroup);
    dy.request(readable - first - A::kGroup);
#pragma unroll A::kUnrolled
    for (int i = 0; i < A::kGroup; ++i) {
      const auto sums = window.push(x.get(i));
      auto dsums = dy.get(i);
      if (first + i >= readable) {
        dsums = {};
      } else if (p.silu) {
#pragma unroll
        for (int c = 0; c < A::kWidth; ++c) dsums.x[c] *= silu_slope(sums.x[c]);
      }
      const bool own = first + i < count;
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        dinputs[tap] = tap < kPast ? dinputs[(tap + 1) % kTaps] : Values<A::kWidth>{};
        if (tap >= window.skipped) dinputs[tap].add(window.weights[tap], dsums);
        if (own) filter.weights[tap].add(window.x[tap], dsums);
      }
#pragma unroll
      for (int c = 0; c < A::kWidth; ++c) {
        if (own) filter.bias.x[c] += dsums.x[c];
      }
      dx.put(i, dinputs[0]);
    }
    dx.end_group();
  }
  return filter;
}

template <class A>
__global__ void __launch_bounds__(kThreads, A::kCooperates ? 3 : 4)
    conv_backward_kernel(const __grid_constant__ BackwardParams params) {
  __shared__ typename A::Shared shared[2];
  const ConvBackwardProblem& p = params.problem;
  const Run run = find_run(params.runs, kThreads * A::kWidth, thread_index() * A::kWidth);
  if (run.channel - (A::kCooperates ? cuda::lane_index() : 0) >= p.channels) return;
  const Place place{p.dtype, run.sequence, run.channel, p.channels};
  fill_blank_rows<A>(params.runs, run, p.dx, place, shared[0]);
  FilterGradient<A> filter{};
  if (run.begin >= 0 && run.begin < run.member.length) filter = walk<A>(params, run, place, shared);
  if (run.channel < p.channels) store_parts(params, run, filter);
}

// A lane's dx needs the next lane's gradients, so the last lane's tokens come again in the next
// step.
template <int kTaps>
__global__ void __launch_bounds__(kThreads, kTaps == 4 ? 6 : 4)
    conv_backward_lanes_kernel(const __grid_constant__ BackwardParams params) {
  constexpr int kStep = 31 * kLaneTokens, kPast = kTaps - 1;
  const ConvBackwardProblem& p = params.problem;
  const Run run = start_lanes(p, params.runs, p.dx);
  if (run.channel >= p.channels) return;
  FilterGradient<Tiled<kTaps>> parts{};
  if (run.begin >= 0 && run.begin < run.member.length) {
    const int end = min(run.begin + kLaneRun, run.member.length);
    const int readable = min(end + p.taps - 1, run.member.length);
    const Range kept{run.begin, cuda::lane_index() < 31 ? end : run.begin};
    const Channel x(p.x, p.dtype, run), dy(p.dy, p.dtype, run), dx(p.dx, p.dtype, run);
    const int own = cuda::lane_index() * kLaneTokens;
    const auto prefetch = [&](int token) { x.prefetch(token, end), dy.prefetch(token, end); };
    prefetch(run.begin + own);
    prefetch(run.begin + own + kStep);
    const Window<Tiled<kTaps>> filter(p, run.channel);
#pragma unroll 1
    for (int step = x.align(run.begin); step < end; step += kStep) {
      const int first = step + own;
      prefetch(first + 2 * kStep);
      const LaneInputs<kTaps, true> inputs(p, run, x, dy, first, readable);
      float dsums[kLaneTokens + kPast], dinputs[kLaneTokens]{};
#pragma unroll
      for (int i = 0; i < kLaneTokens; ++i) dsums[i] = inputs.dy[i];
      if (p.silu) {
#pragma unroll
        for (int i = 0; i < kLaneTokens; ++i) {
          const float slope = silu_slope(inputs.sum(filter, i));
          dsums[i] *= first + i < readable ? slope : 0;
        }
      }
#pragma unroll
      for (int i = 0; i < kPast; ++i)
        dsums[kLaneTokens + i] = __shfl_down_sync(cuda::kAllLanes, dsums[i], 1);
#pragma unroll
      for (int i = 0; i < kLaneTokens; ++i) {
        const bool counts = first + i >= kept.begin && first + i < kept.end;
        if (counts) parts.bias.x[0] += dsums[i];
#pragma unroll
        for (int tap = 0; tap < kTaps; ++tap) {
          if (counts) parts.weights[tap].add({dsums[i]}, {inputs.x[i + tap]});
          if (tap >= filter.skipped)
            dinputs[i] = fmaf(filter.weights[tap].x[0], dsums[i + kPast - tap], dinputs[i]);
        }
      }
      dx.store(first, dinputs, kept);
    }
  }
#pragma unroll
  for (Values<1>& sums : parts.weights) sums.x[0] = cuda::lanes_sum(sums.x[0]);
  parts.bias.x[0] = cuda::lanes_sum(parts.bias.x[0]);
  if (cuda::lane_index() == 0) store_parts(params, run, parts);
}

__global__ void __launch_bounds__(32 * kSlices)
    conv_sum_kernel(const __grid_constant__ BackwardParams params) {
  __shared__ float slices[kSlices][32];
  const ConvBackwardProblem& p = params.problem;
  const int64_t count = int64_t{p.taps + 1} * p.channels;
  const int64_t index = int64_t{blockIdx.x} * 32 + cuda::lane_index();
  float sum = 0;
  if (index < count) {
#pragma unroll 8
    for (int run = thread_index() / 32; run < params.runs.count; run += kSlices)
      sum += params.parts[run * count + index];
  }
  slices[thread_index() / 32][cuda::lane_index()] = sum;
  __syncthreads();
  if (thread_index() >= 32 || index >= count) return;
  for (int slice = 1; slice < kSlices; ++slice) sum += slices[slice][thread_index()];
  const int64_t tap = index / p.channels, channel = index % p.channels;
  const StridedMatrix to = tap < p.taps ? p.dweight.from(channel, tap) : p.dbias.from(channel, 0);
  if (to.data != nullptr) cuda::store_float(to.data, to.dtype, to.offset, sum);
}

// One channel of one sequence, whose inputs before token 0 are the state.
struct Column {
  const ConvBackwardProblem& p;
  int sequence, channel, start, length;

  [[nodiscard]] __device__ float at(const Rows& rows, int token) const {
    if (rows.data == nullptr) return 0;
    return cuda::load_float(rows.data, p.dtype, offset_of(rows, sequence, token, channel));
  }
  [[nodiscard]] __device__ float parameter(const StridedMatrix& matrix, int tap) const {
    if (matrix.data == nullptr) return 0;
    return cuda::load_float(matrix.data, matrix.dtype, matrix.from(channel, tap).offset);
  }

  [[nodiscard]] __device__ float sum_gradient(int token) const {
    const float dy = at(p.dy, start + token);
    if (!p.silu) return dy;
    float sum = parameter(p.bias, 0);
#pragma unroll 1
    for (int tap = 0; tap < p.taps; ++tap) {
      const int t = token + tap - (p.taps - 1);
      const float input = t >= 0 ? at(p.x, start + t) : at(p.in, token + tap);
      sum = fmaf(parameter(p.weight, tap), input, sum);
    }
    return dy * silu_slope(sum);
  }

  [[nodiscard]] __device__ float input_gradient(int t) const {
    const int past = p.taps - 1;
    float sum = t >= length - past ? at(p.dout, t - (length - past)) : 0;
#pragma unroll 1
    for (int token = max(t, 0); token < min(t + p.taps, length); ++token)
      sum = fmaf(parameter(p.weight, t + past - token), sum_gradient(token), sum);
    return sum;
  }
};

// Computes dx again for the inputs that the new state keeps, and dstate. The newest comes first,
// since dstate may replace dstate_out, and its row j reads only rows up to j.
__global__ void __launch_bounds__(kThreads)
    conv_states_kernel(const __grid_constant__ BackwardParams params) {
  const ConvBackwardProblem& p = params.problem;
  const int past = p.taps - 1;
  for (int64_t i = cuda::grid_thread(); i < int64_t{p.batch.count} * p.channels;
       i += cuda::grid_threads()) {
    const auto b = static_cast<int>(i / p.channels), channel = static_cast<int>(i % p.channels);
    const Member member = member_of(params.runs.division, b);
    const Column column{p, b, channel, member.start, member.length};
#pragma unroll 1
    for (int n = 0; n < 2 * past; ++n) {
      const bool of_x = n < past;
      const int t = (of_x ? member.length : past) - 1 - n;
      if (of_x ? p.dout.data == nullptr || t < 0 : p.din.data == nullptr) continue;
      const Rows& to = of_x ? p.dx : p.din;
      cuda::store_float(to.data, p.dtype,
                        offset_of(to, b, (of_x ? member.start : past) + t, channel),
                        column.input_gradient(t));
    }
  }
}

BackwardParams lay_out(const ConvBackwardProblem& p, WorkspaceCutter& cutter, Findings& findings) {
  const int length =
      suits_token_lanes(p, {p.x, p.dy, p.dx}) ? kLaneRun : run_length(p, kLongestRun);
  const Runs runs = divide_runs(p, length, cutter, findings);
  // A bound on runs.count * C that never falls as extents grow.
  const int64_t elements = p.batch.total_rows() * p.channels;
  const int64_t columns =
      std::min(elements / kShortestRun, std::max(elements / kLongestRun, 2 * kWantedColumns)) +
      int64_t{std::max(p.batch.count, 1)} * p.channels;
  return {p, runs, cutter.take<float>(columns * (p.taps + 1))};
}

}  // namespace
}  // namespace conv

uint64_t conv_workspace(const ConvBackwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  Findings findings{};
  conv::lay_out(problem, cutter, findings);
  return cutter.bytes();
}

void launch_conv(const ConvBackwardProblem& p, const Launch& launch) {
  using namespace conv;
  WorkspaceCutter cutter(launch.workspace);
  Findings findings{};
  BackwardParams params = lay_out(p, cutter, findings);
  const std::initializer_list<Rows> streams{p.x, p.dy, p.dx};
  with_taps(p, [&]<int kTaps>(std::integral_constant<int, kTaps>) {
    if (suits_token_lanes(p, streams)) {
      return launch_runs<conv_backward_lanes_kernel<kTaps>, Tiled<kTaps>>(params, kThreads / 32,
                                                                          findings, launch);
    }
    with_access<kTaps, 8>(p, streams, [&]<class A>(A) {
      launch_runs<conv_backward_kernel<A>, A>(params, kThreads * A::kWidth, findings, launch);
    });
  });
  cuda::launch_kernel<conv_sum_kernel>(
      {ceil_div<int64_t>(int64_t{p.taps + 1} * p.channels, 32), 32 * kSlices}, launch.stream,
      params);
  if (p.dout.data == nullptr && p.din.data == nullptr) return;
  cuda::launch_kernel<conv_states_kernel>(
      cuda::strided_grid(int64_t{p.batch.count} * p.channels, kThreads), launch.stream, params);
}

}  // namespace fastattn::recurrence
