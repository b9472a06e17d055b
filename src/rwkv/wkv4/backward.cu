// WKV-4's gradients. Forward runs again to leave checkpoints, and then a scan goes back in time.
//
// The gradients of a and b are kept in the scale of the state that they belong to, so every factor
// is at most 1. What the gradient of p adds to that, its `rest`, follows the maximum that chose p.
#include "rwkv/cuda.h"
#include "rwkv/wkv4/scan.cuh"

namespace fastattn::rwkv {
namespace {

constexpr int kTokens = kCheckpointTokens, kRoundTokens = kScanSegments * kTokens;

struct Params {
  WkvBackwardProblem problem;  // with the final state in recurrence.out
  float* checkpoints;
  float2* partial;  // [B][C]: dw and du
};

// One token's part in the chain rule.
struct Token {
  State before;
  float k, v, dy;

  struct Local {
    float da, db;  // of the state before it, through y
    float dk, dv;  // through y; dk is also du
    Weights update;
    bool keeps_exponent;  // p comes from the state, not from k
  };
  [[nodiscard]] __device__ __forceinline__ Local local(float w, float u) const {
    const Weights read(before.p, u + k);
    const float inverse = cuda::fast_reciprocal(read.first * before.b + read.second);
    const float y = (read.first * before.a + read.second * v) * inverse;
    const float old_share = dy * read.first * inverse, own_share = dy * read.second * inverse;
    // v - y, in a form that does not cancel where this token dominates.
    const float surprise = read.first * (v * before.b - before.a) * inverse;
    return {old_share, -old_share * y,           own_share * surprise,
            own_share, Weights(before.p + w, k), before.p + w >= k};
  }
};

template <class T>
__global__ void __launch_bounds__(kScanThreads)
    gradient_kernel(const __grid_constant__ Params params) {
  const WkvBackwardProblem& p = params.problem;
  const Recurrence& recurrence = p.recurrence;
  const ScanThread thread(recurrence.channels);
  const int b = thread.b;
  const Member member = p.batch.member(b);
  const float w = decay_of(recurrence, thread.channel), u = recurrence.u[thread.channel];

  // A summary is (da, db, the factor on later ones, the factor on the later rest). What is carried
  // holds the rest itself in the last place.
  const State last = load_state(recurrence.out, b, thread.scan_channel);
  const State given = load_state(p.dout, b, thread.scan_channel, {0, 0, 0});
  float4 carried{given.a, given.b, 1, given.p - given.a * last.a - given.b * last.b};
  const auto join = [](const float4& later, const float4& earlier) {
    return float4{fmaf(earlier.z, later.x, earlier.x), fmaf(earlier.z, later.y, earlier.y),
                  earlier.z * later.z, earlier.w * later.w};
  };
  float dw = 0, du = 0;

  for (int round = ceil_div(p.batch.tokens, kRoundTokens) - 1; round >= 0; --round) {
    const int first = round * kRoundTokens + thread.segment * kTokens,
              count = min(max(member.length - first, 0), kTokens);
    float k[kTokens], v[kTokens], dy[kTokens];
    load_segment<T>({p.k}, thread, first, count, k);
    load_segment<T>({p.v}, thread, first, count, v);
    load_segment<T>({p.dy}, thread, first, count, dy);
    State state = load_state(checkpoint(params.checkpoints, p.batch, recurrence.channels, b),
                             count > 0 ? first / kTokens : -1, thread.channel);
    Token tokens[kTokens];
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      tokens[i] = {state, k[i], v[i], dy[i]};
      state = state.step(w, k[i], v[i]);
    }
    const auto summary_of = [](const Token::Local& local) {
      return float4{local.da, local.db, local.update.first, local.keeps_exponent ? 1.0F : 0.0F};
    };
    float4 after{0, 0, 1, 1};
#pragma unroll
    for (int i = kTokens - 1; i >= 0; --i) {
      if (i < count) after = join(after, summary_of(tokens[i].local(w, u)));
    }
    after = across_segments(
        after, [&](float4 summary) { return scan_lanes<true>(summary, carried, join); });

#pragma unroll
    for (int i = kTokens - 1; i >= 0; --i) {
      float dk = blank_value(member), dv = dk;
      if (i < count) {
        const Token& token = tokens[i];
        const Token::Local local = token.local(w, u);
        dv = local.dv + local.update.second * after.x;
        dk = local.dk + local.update.second * (after.x * token.v + after.y) +
             (local.keeps_exponent ? 0 : after.w);
        dw += local.update.first * (after.x * token.before.a + after.y * token.before.b) +
              (local.keeps_exponent ? after.w : 0);
        du += local.dk;
        after = join(after, summary_of(local));
      }
      if (!thread.exists || first + i >= p.batch.tokens) continue;
      static_cast<T*>(p.dk.data)[p.dk.offset(b, first + i, thread.channel)] = dk;
      static_cast<T*>(p.dv.data)[p.dv.offset(b, first + i, thread.channel)] = dv;
    }
  }

  across_segments({dw, du, 0, 0}, [&](float4 own) {
    const float poison = blank_value(member);
    const float2 sums{cuda::lanes_sum(own.x) + poison, cuda::lanes_sum(own.y) + poison};
    if (thread.scan_exists && cuda::lane_index() == 0) {
      const State initial = load_state(recurrence.in, b, thread.scan_channel);
      const float dp = carried.x * initial.a + carried.y * initial.b + carried.w;
      store_state(p.din, b, thread.scan_channel,
                  {carried.x, carried.y, member.length > 0 ? dp : given.p});
      params.partial[int64_t{b} * recurrence.channels + thread.scan_channel] = sums;
    }
    return own;
  });
}

__global__ void batch_sum_kernel(const __grid_constant__ Params params) {
  const WkvBackwardProblem& p = params.problem;
  for (int64_t c = cuda::grid_thread(); c < p.recurrence.channels; c += cuda::grid_threads()) {
    float dw = 0, du = 0;
    for (int64_t b = 0; b < p.batch.count; ++b) {
      const float2 part = params.partial[b * p.recurrence.channels + c];
      dw += part.x;
      du += part.y;
    }
    p.dw[c] = dw;
    p.du[c] = du;
  }
}

}  // namespace

void run_gpu(const WkvBackwardProblem& problem, Run& run) {
  const Batch& batch = problem.batch;
  const int32_t channels = problem.recurrence.channels;
  const int64_t states = int64_t{batch.count} * channels;
  Params params{problem, run.cutter.take<float>(3 * states * ceil_div(batch.tokens, kTokens)),
                run.cutter.take<float2>(states)};
  WkvState& last = params.problem.recurrence.out;
  for (StridedMatrix* part : {&last.aa, &last.bb, &last.pp}) {
    *part = {run.cutter.take<float>(states), FASTATTN_DTYPE_FLOAT32, 0, channels, 1};
  }
  if (run.launch == nullptr) return;

  void* const stream = run.launch->stream;
  launch_wkv(
      {batch, params.problem.recurrence, {problem.k}, {problem.v}, {}, {}, params.checkpoints},
      *run.launch);
  const int64_t blocks = int64_t{batch.count} * ceil_div(channels, kScanChannels);
  cuda::with_float_type(problem.k.dtype, [&]<class T>(T) {
    cuda::launch_kernel<gradient_kernel<T>>({blocks, kScanThreads}, stream, params);
  });
  cuda::launch_kernel<batch_sum_kernel>(cuda::strided_grid(channels, 128), stream, params);
}

}  // namespace fastattn::rwkv
