// The short convolution's forward pass, for one token or many.
#include "recurrence/conv/cuda/token_lanes.cuh"
#include "recurrence/conv/kernels.h"

namespace fastattn::recurrence {
namespace conv {
namespace {

// Short runs balance the card best, but only four channels a thread make up for starting so often.
constexpr int longest_run(int width) { return width == 4 ? 32 : 128; }

struct ForwardParams {
  ConvProblem problem;
  Runs runs;
};

// A sequence's first run is the only one to read the old state, so it writes the new one.
template <class A>
__device__ __forceinline__ void write_state(const ConvProblem& p, const Runs& runs,
                                            const Run& run) {
  if (run.begin > 0 || p.out.data == nullptr) return;
  const Past<A> last(p, runs, run, run.member.length);
#pragma unroll
  for (int i = 0; i < A::kTaps - 1; ++i) {
    const int row = i - (A::kTaps - p.taps);
    if (row >= 0)
      last.packets[i].store(p.out, p.dtype, run.member.state_row, row, run.channel,
                            runs.whole_states);
  }
}

// A sequence without tokens still passes its state on.
__device__ __forceinline__ bool has_work(const Run& run) {
  return run.begin >= 0 && run.begin < max(run.member.length, 1) && run.member.state_row >= 0;
}

//   loads    group 0, past, weights | group 1 | group 2 | ...
//   sums                            | group 0 | group 1 | ...
template <class A>
__global__ void __launch_bounds__(kThreads, 4)
    conv_forward_kernel(const __grid_constant__ ForwardParams params) {
  __shared__ typename A::Shared shared;
  const ConvProblem& p = params.problem;
  const Runs& runs = params.runs;
  const Run run = find_run(runs, kThreads * A::kWidth, thread_index() * A::kWidth);
  if (run.channel - (A::kCooperates ? cuda::lane_index() : 0) >= p.channels) return;
  const Place place{p.dtype, run.sequence, run.channel, p.channels};
  fill_blank_rows<A>(runs, run, p.y, place, shared);
  const Member& member = run.member;
  if (!has_work(run)) return;

  const Range rows = run.rows(run.begin, min(run.begin + runs.length, member.length));
  typename A::Reader x(p.x, place, shared, rows.begin);
  x.request(rows.end - rows.begin);
  const Past<A> past(p, runs, run, run.begin);
  Window<A> window(p, run.channel);
  past.fill(window, p.dtype);
  if (run.channel < p.channels) write_state<A>(p, runs, run);

  typename A::Writer y(p.y, place, shared, rows.begin, rows);
  for (int left = rows.end - rows.begin; left > 0; left -= A::kGroup) {
    x.advance();
    x.request(left - A::kGroup);
#pragma unroll A::kUnrolled
    for (int i = 0; i < A::kGroup; ++i) {
      if (i > 0 && left == 1) break;  // as in decoding
      auto sums = window.push(x.get(i));
      if (p.silu) {
#pragma unroll
        for (float& sum : sums.x) sum *= sigmoid(sum);
      }
      y.put(i, sums);
    }
    y.end_group();
  }
}

template <int kTaps>
__global__ void __launch_bounds__(kThreads, 8)
    conv_forward_lanes_kernel(const __grid_constant__ ForwardParams params) {
  constexpr int kStep = 32 * kLaneTokens;
  const ConvProblem& p = params.problem;
  const Run run = start_lanes(p, params.runs, p.y);
  if (run.channel >= p.channels || !has_work(run)) return;
  const Range kept{run.begin, min(run.begin + kLaneRun, run.member.length)};
  const Channel x(p.x, p.dtype, run), y(p.y, p.dtype, run);
  const int own = x.align(kept.begin) + cuda::lane_index() * kLaneTokens;
  x.prefetch(max(own, 0), kept.end);
  x.prefetch(own + kStep, kept.end);
  const Window<Tiled<kTaps>> filter(p, run.channel);
#pragma unroll 1
  for (int first = own; first < kept.end; first += kStep) {
    x.prefetch(first + 2 * kStep, kept.end);
    const LaneInputs<kTaps, false> inputs(p, run, x, x, first, kept.end);
    float sums[kLaneTokens];
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) sums[i] = inputs.sum(filter, i);
    if (p.silu) {
#pragma unroll
      for (float& sum : sums) sum *= sigmoid(sum);
    }
    y.store(first, sums, kept);
  }
  __syncwarp();
  if (cuda::lane_index() == 0) write_state<Tiled<kTaps>>(p, params.runs, run);
}

}  // namespace
}  // namespace conv

uint64_t conv_workspace(const ConvProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  Findings findings{};
  conv::divide_runs(problem, conv::kShortestRun, cutter, findings);
  return cutter.bytes();
}

void launch_conv(const ConvProblem& problem, const Launch& launch) {
  using namespace conv;
  WorkspaceCutter cutter(launch.workspace);
  Findings findings{};
  const std::initializer_list<Rows> streams{problem.x, problem.y};
  const auto divided = [&](int length) {
    return ForwardParams{problem, divide_runs(problem, length, cutter, findings)};
  };
  with_taps(problem, [&]<int kTaps>(std::integral_constant<int, kTaps>) {
    if (suits_token_lanes(problem, streams)) {
      ForwardParams params = divided(kLaneRun);
      return launch_runs<conv_forward_lanes_kernel<kTaps>, Tiled<kTaps>>(params, kThreads / 32,
                                                                         findings, launch);
    }
    with_access<kTaps, 16>(problem, streams, [&]<class A>(A) {
      ForwardParams params = divided(run_length(problem, longest_run(A::kWidth)));
      launch_runs<conv_forward_kernel<A>, A>(params, kThreads * A::kWidth, findings, launch);
    });
  });
}

}  // namespace fastattn::recurrence
