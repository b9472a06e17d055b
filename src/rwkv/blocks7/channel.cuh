// att7's arithmetic for one channel of one token, before the recurrence and after it.
#pragma once

#include "rwkv/blocks7/cuda.h"
#include "rwkv/members.cuh"

namespace fastattn::rwkv {

// A channel's entries of the block's vectors.
struct Constants {
  float w0, a0, v0, k_k, k_a, r_k;
};

__device__ __forceinline__ const float* bonus_share(const TimeMixing& p, int head, int j) {
  return static_cast<const float*>(p.r_k.data) + p.r_k.from(head, j).offset;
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

// From the sum of a head's squared keys.
__device__ __forceinline__ float inverse_key_norm(float squares) {
  return 1 / fmaxf(sqrtf(squares), kSmallestKeyNorm);
}

// GroupNorm's.
struct HeadMoments {
  float mean, inverse_deviation;

  // kLanes lanes hold a head. for_each(add) calls add(y) for each of the lane's channels.
  template <int kLanes, class ForEach>
  static __device__ __forceinline__ HeadMoments of(int size, const ForEach& for_each) {
    const float share = 1 / static_cast<float>(size);
    float sum = 0, squares = 0;
    for_each([&](float y) { sum += y; });
    const float mean = cuda::lanes_sum<kLanes>(sum) * share;
    for_each([&](float y) { squares += (y - mean) * (y - mean); });
    return {mean, rsqrtf(cuda::lanes_sum<kLanes>(squares) * share + kGroupNormEpsilon)};
  }

  [[nodiscard]] __device__ __forceinline__ float normalize(float y, float weight,
                                                           float bias) const {
    return fmaf((y - mean) * inverse_deviation, weight, bias);
  }
};

}  // namespace fastattn::rwkv
