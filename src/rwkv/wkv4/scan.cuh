// WKV-4's arithmetic, and how a block shares a sequence.
//
// The recurrence is a scan. A block has 16 channels and takes 32 segments of tokens at a time. Each
// thread sums up one segment of one channel; warp c then scans channel c's summaries; and each
// thread goes over its tokens again from the state that it is handed.
#pragma once

#include "rwkv/members.cuh"
#include "shared/general_product.cuh"

namespace fastattn::rwkv {

inline constexpr int kScanChannels = 16, kScanSegments = 32,
                     kScanThreads = kScanChannels * kScanSegments;

// e^(x - top) and e^(y - top), where top is the larger: one of them is 1.
struct Weights {
  float first, second, top;

  __device__ __forceinline__ Weights(float x, float y) {
    const float smaller = cuda::fast_exp2(-fabsf(x - y) * cuda::kLog2E);
    first = x >= y ? 1.0F : smaller;
    second = x >= y ? smaller : 1.0F;
    top = x >= y ? x : y;
  }
};

// Stands for the sums a e^p and b e^p.
struct State {
  float a = 0, b = 0, p = kFreshExponent;

  // This state decayed by e^decay, plus a later one.
  [[nodiscard]] __device__ __forceinline__ State then(float decay, const State& later) const {
    const Weights weights(p + decay, later.p);
    return {weights.first * a + weights.second * later.a,
            weights.first * b + weights.second * later.b, weights.top};
  }
  [[nodiscard]] __device__ __forceinline__ State step(float w, float k, float v) const {
    return then(w, {v, 1, k});
  }
  [[nodiscard]] __device__ __forceinline__ float output(float u, float k, float v) const {
    const State sum = then(0, {v, 1, u + k});
    return sum.a * cuda::fast_reciprocal(sum.b);
  }
};

// Limited, so that multiples of it stay finite.
__device__ inline float decay_of(const Recurrence& recurrence, int c) {
  const float w = recurrence.w[c];
  return w < kFreshExponent ? kFreshExponent : w;
}

__device__ inline float& state_at(const StridedMatrix& part, int row, int c) {
  return static_cast<float*>(part.data)[part.from(row, c).offset];
}

__device__ inline State load_state(const WkvState& state, int row, int c, State absent = {}) {
  if (state.aa.data == nullptr || row < 0) return absent;
  return {state_at(state.aa, row, c), state_at(state.bb, row, c), state_at(state.pp, row, c)};
}

__device__ inline void store_state(const WkvState& state, int row, int c, State value) {
  if (state.aa.data == nullptr || row < 0) return;
  state_at(state.aa, row, c) = value.a;
  state_at(state.bb, row, c) = value.b;
  state_at(state.pp, row, c) = value.p;
}

// Sequence b's checkpoints, as a state with one row for each.
__device__ inline WkvState checkpoint(float* checkpoints, const Batch& batch, int channels, int b) {
  const int64_t row = int64_t{3} * channels;
  const StridedMatrix first{checkpoints, FASTATTN_DTYPE_FLOAT32,
                            row * b * ceil_div(batch.tokens, kCheckpointTokens), row, 1};
  return {first, first.from(0, channels), first.from(0, 2 * channels)};
}

// A thread's two roles in a block. Channels past the last are clamped, and must not write.
struct ScanThread {
  int b, segment, channel, scan_channel;
  bool exists, scan_exists;

  __device__ __forceinline__ explicit ScanThread(int channels) {
    const uint32_t across = max(ceil_div(channels, kScanChannels), 1);
    const auto first = static_cast<int>(blockIdx.x % across * kScanChannels),
               thread = static_cast<int>(threadIdx.x);
    b = static_cast<int>(blockIdx.x / across);
    segment = thread / kScanChannels;
    exists = first + thread % kScanChannels < channels;
    scan_exists = first + thread / 32 < channels;
    channel = min(first + thread % kScanChannels, channels - 1);
    scan_channel = min(first + thread / 32, channels - 1);
  }
};

// Hands each segment's four numbers to its lane of the channel's warp, and that lane's result back.
template <class Scan>
__device__ __forceinline__ float4 across_segments(float4 summary, const Scan& scan) {
  __shared__ float4 table[kScanSegments][kScanChannels + 1];
  float4& own = table[threadIdx.x / kScanChannels][threadIdx.x % kScanChannels];
  own = summary;
  __syncthreads();
  float4& scanned = table[cuda::lane_index()][threadIdx.x / 32];
  scanned = scan(scanned);
  __syncthreads();
  return own;
}

// Joins the lanes' values in order, or in reverse. Returns `carried` joined with all the values
// before this lane's, and leaves it joined with all.
template <bool kReverse, class Join>
__device__ __forceinline__ float4 scan_lanes(float4 value, float4& carried, const Join& join) {
  const int place = kReverse ? 31 - cuda::lane_index() : cuda::lane_index();
  const auto from = [](const float4& x, int other) {
    const auto one = [&](float y) {
      return __shfl_sync(cuda::kAllLanes, y, kReverse ? 31 - other : other);
    };
    return float4{one(x.x), one(x.y), one(x.z), one(x.w)};
  };
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const float4 earlier = from(value, place - step);
    if (place >= step) value = join(earlier, value);
  }
  value = join(carried, value);
  const float4 previous = from(value, place - 1), before = place > 0 ? previous : carried;
  carried = from(value, 31);
  return before;
}

// A thread's `count` tokens from `first`, and zeros after them.
template <class T, int kTokens>
__device__ __forceinline__ void load_segment(const Sums& sums, const ScanThread& thread, int first,
                                             int count, float (&values)[kTokens]) {
  const T* part =
      static_cast<const T*>(sums.tokens.data) + sums.tokens.offset(thread.b, first, thread.channel);
  const auto each = [&](const auto& body) {
    const T* source = part;
#pragma unroll
    for (int i = 0; i < kTokens; ++i, source += sums.tokens.token_stride)
      body(values[i], i < count ? static_cast<float>(*source) : 0.0F);
  };
  each([](float& value, float loaded) { value = loaded; });
  if constexpr (std::is_same_v<T, float>) {
#pragma unroll 1
    for (int index = 1; index < sums.parts; ++index) {
      part += sums.part_stride;
      each([](float& value, float loaded) { value += loaded; });
    }
  }
}

}  // namespace fastattn::rwkv
