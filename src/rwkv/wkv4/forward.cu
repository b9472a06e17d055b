#include "cuda/ptx/chunk.cuh"
#include "rwkv/wkv4/forward.cuh"

namespace fastattn::rwkv {
namespace {

constexpr int kSerialTokens = 4, kSerialThreads = 64;  // so few tokens are not worth a scan

template <class T>
__global__ void __launch_bounds__(kSerialThreads)
    serial_kernel(const __grid_constant__ ForwardParams p) {
  const Recurrence& recurrence = p.recurrence;
  const uint32_t across = max(ceil_div(recurrence.channels, kSerialThreads), 1);
  const auto b = static_cast<int>(blockIdx.x / across),
             c = static_cast<int>(blockIdx.x % across * kSerialThreads + threadIdx.x);
  if (c < recurrence.channels && c % 8 == 0) {
    cuda::prefetch_to_l2(&recurrence.w[c]);
    cuda::prefetch_to_l2(&recurrence.u[c]);
    for (const StridedMatrix& part : {recurrence.in.aa, recurrence.in.bb, recurrence.in.pp}) {
      if (part.data != nullptr && p.batch.slots.data == nullptr)
        cuda::prefetch_to_l2(&state_at(part, b, c));
    }
  }
  const Member member = begin(p, b, kSerialThreads);
  if (c >= recurrence.channels) return;
  const float w = decay_of(recurrence, c), u = recurrence.u[c];
  State state = load_state(recurrence.in, member.state_row, c);
#pragma unroll 1
  for (int t = 0; t < p.batch.tokens; ++t) {
    float y = blank_value(member);
    if (t < member.length) {
      const float k = total<T>(p.k, b, t, c), v = total<T>(p.v, b, t, c);
      y = state.output(u, k, v);
      if (p.gate.tokens.data != nullptr) y *= sigmoid(total(p.gate, b, t, c));
      state = state.step(w, k, v);
    }
    set_element(p.y, b, t, c, y);
  }
  store_state(recurrence.out, member.state_row, c, state);
}

// T is k's and v's type, and Y is y's. Short segments let two blocks share a multiprocessor.
template <class T, class Y, int kSegmentTokens>
__global__ void __launch_bounds__(kScanThreads, 16 / kSegmentTokens)
    scan_kernel(const __grid_constant__ ForwardParams p) {
  constexpr int kRoundTokens = kScanSegments * kSegmentTokens;
  const Recurrence& recurrence = p.recurrence;
  const ScanThread thread(recurrence.channels);
  const Member member = begin(p, thread.b, kScanChannels);
  if (recurrence.channels == 0) return;
  const float w = decay_of(recurrence, thread.channel), u = recurrence.u[thread.channel];
  const State initial = load_state(recurrence.in, member.state_row, thread.scan_channel);
  float4 carried{initial.a, initial.b, initial.p, 0};
  const auto join = [](const float4& earlier, const float4& later) {
    const bool empty = later.y == 0 && later.w == 0;
    return empty ? earlier : join_summaries(earlier, later);
  };

  for (int round = 0; round < p.batch.tokens; round += kRoundTokens) {
    const int first = round + thread.segment * kSegmentTokens,
              count = min(max(member.length - first, 0), kSegmentTokens);
    float k[kSegmentTokens], v[kSegmentTokens], gate[kSegmentTokens];
    load_segment<T>(p.k, thread, first, count, k);
    load_segment<T>(p.v, thread, first, count, v);
    const bool gated = std::is_same_v<T, float> && p.gate.tokens.data != nullptr;
    if (gated) load_segment<float>(p.gate, thread, first, count, gate);
    if (const int ahead = round + kRoundTokens + static_cast<int>(threadIdx.x);
        ahead < min(member.length, round + 2 * kRoundTokens)) {
      for (const Tokens* input : {&p.k.tokens, &p.v.tokens}) {
        cuda::prefetch_to_l2(static_cast<const T*>(input->data) +
                             input->offset(thread.b, ahead, thread.channel));
      }
    }

    State state;
#pragma unroll
    for (int i = 0; i < kSegmentTokens; ++i) {
      if (i < count) state = state.step(w, k[i], v[i]);
    }
    const float4 before =
        across_segments({state.a, state.b, state.p, w * static_cast<float>(count)},
                        [&](float4 summary) { return scan_lanes<false>(summary, carried, join); });
    if (!thread.exists) continue;

    state = {before.x, before.y, before.z};
    Y* y = static_cast<Y*>(p.y.data) + p.y.offset(thread.b, first, thread.channel);
#pragma unroll
    for (int i = 0; i < kSegmentTokens; ++i, y += p.y.token_stride) {
      if (i % kCheckpointTokens == 0 && i < count && p.checkpoints != nullptr) {
        store_state(checkpoint(p.checkpoints, p.batch, recurrence.channels, thread.b),
                    (first + i) / kCheckpointTokens, thread.channel, state);
      }
      float value = state.output(u, k[i], v[i]);
      if (gated) value *= sigmoid(gate[i]);
      state = state.step(w, k[i], v[i]);
      if (p.y.data != nullptr && first + i < p.batch.tokens)
        *y = i < count ? value : blank_value(member);
    }
  }
  __syncwarp();  // every lane has read the state that this may replace
  if (thread.scan_exists && cuda::lane_index() == 0) {
    store_state(recurrence.out, member.state_row, thread.scan_channel,
                {carried.x, carried.y, carried.z});
  }
}

}  // namespace

void launch_wkv(const WkvStage& stage, const Launch& launch) {
  const ForwardParams params{stage, launch.faults};
  const auto grid = [&](int channels, int threads) {
    const int64_t blocks =
        int64_t{stage.batch.count} * std::max(ceil_div(stage.recurrence.channels, channels), 1);
    return cuda::Grid{blocks, threads, 0, launch.overlaps};
  };
  const fastattn_dtype input = stage.k.tokens.dtype;
  cuda::with_float_type(stage.y.data != nullptr ? stage.y.dtype : input, [&]<class Y>(Y) {
    const auto run = [&]<class T>(T) {
      if (stage.batch.tokens <= kSerialTokens && stage.y.data != nullptr) {
        cuda::launch_kernel<serial_kernel<T>>(grid(kSerialThreads, kSerialThreads), launch.stream,
                                              params);
      } else if (has_pairs(stage)) {
        launch_paired_scan(params, launch);
      } else if (const cuda::Grid scan = grid(kScanChannels, kScanThreads);
                 sizeof(T) == 2 && scan.blocks > launch.parallelism) {
        cuda::launch_kernel<scan_kernel<T, Y, sizeof(T) == 2 ? 8 : 16>>(scan, launch.stream,
                                                                        params);
      } else {
        cuda::launch_kernel<scan_kernel<T, Y, 16>>(scan, launch.stream, params);
      }
    };
    if (input == FASTATTN_DTYPE_FLOAT32) return run(float{});
    run(Y{});
  });
}

void run_gpu(const WkvProblem& problem, Run& run) {
  if (run.launch != nullptr)
    launch_wkv({problem.batch, problem.recurrence, {problem.k}, {problem.v}, {}, problem.y},
               *run.launch);
}

}  // namespace fastattn::rwkv
