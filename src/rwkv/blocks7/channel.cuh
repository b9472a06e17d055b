// att7's arithmetic for one channel of one token, before the recurrence and after it.
#pragma once

#include "rwkv/blocks7/cuda.h"
#include "rwkv/members.cuh"

namespace fastattn::rwkv {

// A channel's entries of the block's vectors.
struct Constants {
  float w0, a0, v0, k_k, k_a, r_k;

  static __device__ __forceinline__ Constants load(const TimeMixing& p, int head, int j) {
    const int c = head * p.size + j;
    return {p.biases[kDecayPair][c],
            p.biases[kRatePair][c],
            p.v_first.data != nullptr ? p.biases[kValuePair][c] : 0.0F,
            p.k_k[c],
            p.k_a[c],
            static_cast<const float*>(p.r_k.data)[p.r_k.from(head, j).offset]};
  }
};

// The products from kBegin to kEnd but kSkipped, with their parts added up in order.
template <int kBegin, int kEnd, int kSkipped = -1>
__device__ __forceinline__ void add_parts(const TimeMixing& p, int row, int c,
                                          float (&sums)[kMostProducts]) {
  const int64_t part_stride = p.batch.rows() * p.pitch;
  int64_t offset = row * p.pitch + c;
#pragma unroll
  for (int i = kBegin; i < kEnd; ++i)
    sums[i] = i != kSkipped && p.parts[i] > 0 ? p.sums[i][offset] : 0.0F;
#pragma unroll 2
  for (int part = 1; part < p.most_parts; ++part) {
    offset += part_stride;
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i)
      sums[i] += i != kSkipped && part < p.parts[i] ? p.sums[i][offset] : 0.0F;
  }
}

inline constexpr int kGate = kFirstPair + kGatePair;

struct Channel {
  float r, k, v, log_decay;
  float key, rate;  // kappa before it is normalised, and alpha
  float bonus;      // r * k * r_k

  // `first` is the channel's v_first, if the block has one.
  static __device__ __forceinline__ Channel of(const TimeMixing& p, const Constants& own,
                                               const float (&sums)[kMostProducts], float first) {
    const float r = sums[kMixR], rate = sigmoid(own.a0 + sums[kFirstPair + kRatePair]);
    const float k = sums[kMixK] * fmaf(rate - 1, own.k_a, 1);
    float v = sums[kMixV];
    if (p.v_first.data != nullptr)
      v += (first - v) * sigmoid(own.v0 + sums[kFirstPair + kValuePair]);
    return {r,
            k,
            v,
            kLowestLogDecay * sigmoid(own.w0 + sums[kFirstPair + kDecayPair]),
            sums[kMixK] * own.k_k,
            rate,
            r * k * own.r_k};
  }
};

__device__ __forceinline__ float first_value(const TimeMixing& p, int b, int t, int c) {
  return p.v_first.data != nullptr ? element(p.v_first, b, t, c) : 0.0F;
}

__device__ __forceinline__ void save_first_value(const TimeMixing& p, int b, int t, int c,
                                                 float v) {
  if (p.v_first_out.data != nullptr) set_element(p.v_first_out, b, t, c, v);
}

// From the sum of a head's squared keys.
__device__ __forceinline__ float inverse_key_norm(float squares) {
  return 1 / fmaxf(sqrtf(squares), kSmallestKeyNorm);
}

// GroupNorm's, over the head whose channel lane + 32 * i is y[i], and zero past its size.
struct HeadMoments {
  float mean, inverse_deviation;

  template <int kCount>
  static __device__ __forceinline__ HeadMoments of(const float (&y)[kCount], int size) {
    const float share = 1 / static_cast<float>(size);
    float sum = 0, squares = 0;
#pragma unroll
    for (const float value : y) sum += value;
    const float mean = cuda::lanes_sum(sum) * share;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      squares += cuda::lane_index() + 32 * i < size ? (y[i] - mean) * (y[i] - mean) : 0.0F;
    return {mean, rsqrtf(cuda::lanes_sum(squares) * share + kGroupNormEpsilon)};
  }

  [[nodiscard]] __device__ __forceinline__ float normalize(float y, float weight,
                                                           float bias) const {
    return fmaf((y - mean) * inverse_deviation, weight, bias);
  }
};

}  // namespace fastattn::rwkv
