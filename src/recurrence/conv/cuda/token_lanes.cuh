// For streams whose tokens are contiguous: a warp takes a run of one channel, and each lane eight
// tokens at a time. Those start where x is aligned, so sequences and rows may start anywhere.
#pragma once

#include "recurrence/conv/cuda/runs.cuh"

namespace fastattn::recurrence::conv {

inline constexpr int kLaneTokens = 8;
inline constexpr int kLaneRun = 4096;  // tokens

// A warp would be mostly idle in shorter sequences.
inline bool suits_token_lanes(const ConvProblem& p, std::initializer_list<Rows> streams) {
  constexpr int64_t kLeastTokens = 48;  // on average
  return p.batch.total_rows() >= kLeastTokens * p.batch.count &&
         std::ranges::all_of(streams, [](const Rows& rows) { return rows.token_stride == 1; });
}

// One channel of a stream, from its sequence's first token.
class Channel {
 public:
  __device__ __forceinline__ Channel(const Rows& rows, fastattn_dtype dtype, const Run& run)
      : dtype_(dtype), data_(static_cast<char*>(rows.data)) {
    data_ += offset_of(rows, run.sequence, run.member.start, run.channel) * bytes();
  }

  // The last token up to this one at which a vector may start.
  [[nodiscard]] __device__ __forceinline__ int align(int token) const {
    return token - static_cast<int>(reinterpret_cast<uintptr_t>(at(token)) % 16) / bytes();
  }
  [[nodiscard]] __device__ __forceinline__ bool is_aligned(int token) const {
    return reinterpret_cast<uintptr_t>(at(token)) % 16 == 0;
  }
  [[nodiscard]] __device__ __forceinline__ cuda::AnyChunk vector(int token) const {
    return {at(token), dtype_, 0, true};
  }
  [[nodiscard]] __device__ __forceinline__ cuda::AnyElement element(int token, bool exists) const {
    return {data_, dtype_, token, exists};
  }
  __device__ __forceinline__ void prefetch(int token, int end) const {
    if (token < end) cuda::prefetch_to_l2(at(token));
  }

  // Writes those of the tokens from `first` on that are `kept`.
  __device__ __forceinline__ void store(int first, const float (&values)[kLaneTokens],
                                        Range kept) const {
    const auto as = [&]<class T>(T* to) {
      if (first >= kept.begin && first + kLaneTokens <= kept.end && is_aligned(first))
        return cuda::Chunk<T>::of([&](int i) { return values[i]; }).store(to);
#pragma unroll
      for (int i = 0; i < kLaneTokens; ++i) {
        if (first + i >= kept.begin && first + i < kept.end) to[i] = values[i];
      }
    };
    if (dtype_ == FASTATTN_DTYPE_FLOAT32) return as(reinterpret_cast<float*>(at(first)));
    if (dtype_ == FASTATTN_DTYPE_FLOAT16) return as(reinterpret_cast<cuda::Half*>(at(first)));
    as(reinterpret_cast<cuda::Bfloat*>(at(first)));
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int bytes() const {
    return dtype_ == FASTATTN_DTYPE_FLOAT32 ? 4 : 2;
  }
  [[nodiscard]] __device__ __forceinline__ char* at(int token) const {
    return data_ + int64_t{token} * bytes();
  }

  fastattn_dtype dtype_;
  char* data_;
};

// A lane's inputs from the kTaps - 1 before token `first` on, and with kBackward its dy.
template <int kTaps, bool kBackward>
struct LaneInputs {
  static constexpr int kPast = kTaps - 1;
  float x[kPast + kLaneTokens], dy[kLaneTokens];

  // Tokens from `end` on are not read, and are zero.
  __device__ __forceinline__ LaneInputs(const ConvProblem& p, const Run& run, const Channel& inputs,
                                        const Channel& gradients, int first, int end) {
    if (first >= kLaneTokens && first + kLaneTokens <= end && gradients.is_aligned(first)) {
      const cuda::AnyChunk before = inputs.vector(first - kLaneTokens), own = inputs.vector(first);
      const cuda::AnyChunk others = kBackward ? gradients.vector(first) : own;
#pragma unroll
      for (int i = 0; i < kLaneTokens; ++i) x[kPast + i] = own[i], dy[i] = others[i];
#pragma unroll
      for (int i = 0; i < kPast; ++i) x[i] = before[kLaneTokens - kPast + i];
      return;
    }
    cuda::AnyElement elements[kPast + kLaneTokens], others[kLaneTokens];
#pragma unroll
    for (int i = 0; i < kPast + kLaneTokens; ++i) {
      const int t = first - kPast + i, row = p.taps - 1 + t;
      elements[i] = inputs.element(t, t >= 0 && t < end);
      if (kBackward && i >= kPast) others[i - kPast] = gradients.element(t, t >= 0 && t < end);
      if (t < 0 && row >= 0 && p.in.data != nullptr)
        elements[i] = {p.in.data, p.dtype, offset_of(p.in, run.member.state_row, row, run.channel),
                       true};
    }
#pragma unroll
    for (int i = 0; i < kPast + kLaneTokens; ++i) {
      x[i] = elements[i].get(p.dtype);
      if (kBackward && i >= kPast) dy[i - kPast] = others[i - kPast].get(p.dtype);
    }
  }

  // Before the activation, of the lane's token i.
  [[nodiscard]] __device__ __forceinline__ float sum(const Window<Tiled<kTaps>>& filter,
                                                     int i) const {
    float result = filter.bias.x[0];
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      if (tap >= filter.skipped) result = fmaf(filter.weights[tap].x[0], x[i + tap], result);
    }
    return result;
  }
};

// The warp's run, once its blank rows of `output` are written. It has none if the channel is past
// C.
__device__ __forceinline__ Run start_lanes(const ConvProblem& p, const Runs& runs,
                                           const Rows& output) {
  const Run run = find_run(runs, kThreads / 32, thread_index() / 32);
  if (run.channel >= p.channels) return run;
  for_blank_rows(runs, run, [&](Range rows, float blank) {
#pragma unroll 1
    for (int row = rows.begin + cuda::lane_index(); row < rows.end; row += 32)
      cuda::store_float(output.data, p.dtype, offset_of(output, run.sequence, row, run.channel),
                        blank);
  });
  return run;
}

}  // namespace fastattn::recurrence::conv
