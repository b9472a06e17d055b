// Adding up what the splits of a row's keys have left, eight features at a time. A few neighbouring
// lanes share the splits, so that one round of loads is mostly enough.
#pragma once

#include <algorithm>
#include <bit>

#include "attention/cuda/common/online_softmax.cuh"

namespace fastattn::attention {

inline constexpr int kSplitsPerLane = 4;

// A power of two.
inline int32_t lanes_for_splits(int32_t splits) {
  const auto wanted = static_cast<uint32_t>(ceil_div(splits, kSplitsPerLane));
  return static_cast<int32_t>(std::min(std::bit_ceil(wanted), 32U));
}

// Eight features of a row's result over some of its splits, not yet normalised.
struct SplitSum {
  float peak, weight, out[8];

  __device__ __forceinline__ void add(const SplitSum& other, float unit) {
    const float top = fmaxf(peak, other.peak);
    const float own = peak_decay(peak, top, unit), theirs = peak_decay(other.peak, top, unit);
    peak = top;
    weight = weight * own + other.weight * theirs;
#pragma unroll
    for (int i = 0; i < 8; ++i) out[i] = out[i] * own + other.out[i] * theirs;
  }
  [[nodiscard]] __device__ __forceinline__ SplitSum of_lane(int apart) const {
    const auto get = [&](float value) { return __shfl_xor_sync(cuda::kAllLanes, value, apart); };
    SplitSum other{get(peak), get(weight), {}};
#pragma unroll
    for (int i = 0; i < 8; ++i) other.out[i] = get(out[i]);
    return other;
  }
};

// By a whole warp, in groups of `lanes`. Each group gets the sum of the `count` splits from
// `first_index` of the buffers `out` and `totals` in `params`.
template <class Params>
__device__ __forceinline__ SplitSum sum_splits(const Params& params, int first_index, int count,
                                               int column, int lanes, float unit) {
  SplitSum sum{-cuda::kInfinity, 0, {}};
#pragma unroll 1
  for (int first = lane_index() & (lanes - 1); first < count; first += kSplitsPerLane * lanes) {
    SplitSum parts[kSplitsPerLane];
#pragma unroll
    for (int i = 0; i < kSplitsPerLane; ++i) {
      parts[i] = {-cuda::kInfinity, 0, {}};
      if (first + i * lanes >= count) continue;
      const int64_t at = first_index + first + i * lanes;
      const float2 total = __ldcg(reinterpret_cast<const float2*>(params.totals) + at);
      const auto* from =
          reinterpret_cast<const float4*>(params.out + at * params.problem.value_dim + column);
      const float4 a = __ldcg(from), b = __ldcg(from + 1);
      parts[i] = {total.x, total.y, {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }
#pragma unroll
    for (int i = 0; i < kSplitsPerLane; ++i) {
      if (first + i * lanes < count) sum.add(parts[i], unit);
    }
  }
#pragma unroll 1
  for (int apart = 1; apart < lanes; apart *= 2) sum.add(sum.of_lane(apart), unit);
  return sum;
}

}  // namespace fastattn::attention
