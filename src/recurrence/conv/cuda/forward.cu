// The short convolution's forward pass, for one token or many.
#include "recurrence/conv/cuda/runs.cuh"
#include "recurrence/conv/kernels.h"

namespace fastattn::recurrence {
namespace conv {
namespace {

int longest_run() { const char* e = getenv("DELTA_RUN"); return e ? atoi(e) : 128; }  // each run reads W - 1 tokens of the one before

struct ForwardParams {
  ConvProblem problem;
  Runs runs;
};

// A sequence's first run is the only one to read the old state, so it writes the new one.
//
//   loads    group 0, past, weights | group 1 | group 2 | ...
//   sums                            | group 0 | group 1 | ...
template <class A>
__global__ void __launch_bounds__(kThreads, 4)
    conv_forward_kernel(const __grid_constant__ ForwardParams params) {
  __shared__ typename A::Shared shared;
  const ConvProblem& p = params.problem;
  const Runs& runs = params.runs;
  const Run run = find_run<A::kWidth>(runs);
  if (run.channel - (A::kCooperates ? cuda::lane_index() : 0) >= p.channels) return;
  const Place place{p.dtype, run.sequence, run.channel, p.channels};
  fill_blank_rows<A>(runs, run, p.y, place, shared);
  const Member& member = run.member;
  if (run.begin < 0 || run.begin >= max(member.length, 1) || member.state_row < 0) return;

  const Range rows = run.rows(run.begin, min(run.begin + runs.length, member.length));
  typename A::Reader x(p.x, place, shared, rows.begin);
  x.request(rows.end - rows.begin);
  const Past<A> past(p, runs, run, run.begin);
  Window<A> window(p, run.channel);
  past.fill(window, p.dtype);
  if (run.begin == 0 && p.out.data != nullptr && run.channel < p.channels) {
    const Past<A> last(p, runs, run, member.length);
#pragma unroll
    for (int i = 0; i < A::kTaps - 1; ++i) {
      if (i < window.skipped) continue;
      last.packets[i].store(p.out, p.dtype, member.state_row, i - window.skipped, run.channel,
                            runs.whole_states);
    }
  }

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

}  // namespace
}  // namespace conv

uint64_t conv_workspace(const ConvProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  Findings findings{};
  conv::divide_runs(problem, conv::longest_run(), cutter, findings);
  return cutter.bytes();
}

void launch_conv(const ConvProblem& problem, const Launch& launch) {
  using namespace conv;
  WorkspaceCutter cutter(launch.workspace);
  Findings findings{};
  ForwardParams params{problem, divide_runs(problem, longest_run(), cutter, findings)};
  with_access<16>(problem, {problem.x, problem.y}, [&]<class A>(A) {
    launch_runs<conv_forward_kernel<A>, A>(params, findings, launch);
  });
}

}  // namespace fastattn::recurrence
