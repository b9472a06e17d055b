// A long row's P.V so far, set aside in local memory.
//
// The tensor cores truncate where they add to an accumulator, so one that takes a million keys ends
// half a percent too small. Backward's dP - delta magnifies that many times. So the accumulator
// starts again from zero after every few thousand keys, and the parts are added with rounding.
#pragma once

#include "kernels/attention/online_softmax.cuh"

namespace fastattn::attention {

// For tiles of kKeys keys. It must be a variable of its own, or its neighbours leave the registers.
template <int kDim, int kKeys>
class EarlierSums {
 public:
  static constexpr int kTiles = 8192 / kKeys;

  // For each of a row's tiles, counted from 0, at a point where `out` is at the softmax's peak.
  __device__ __forceinline__ void pass_tile(uint32_t index, const OnlineSoftmax& softmax,
                                            Fragment<kDim>& out) {
    if (index % kTiles != kTiles - 1) [[likely]]
      return;
    if (index < kTiles) {
#pragma unroll
      for (int i = 0; i < kDim / 2; ++i) sums_[i] = out.x[i];
    } else {
      const float factor[2] = {softmax.decay_since(0, peak_[0]), softmax.decay_since(1, peak_[1])};
      // Each store follows its load, or the loads would crowd the loop's values out of registers.
#pragma unroll
      for (int i = 0; i < kDim / 2; ++i) sums_[i] = fmaf(sums_[i], factor[half_of(i)], out.x[i]);
    }
    peak_[0] = softmax.peak(0), peak_[1] = softmax.peak(1);
    out = {};
  }

  // After so many tiles.
  __device__ __forceinline__ void restore(uint32_t tiles, const OnlineSoftmax& softmax,
                                          Fragment<kDim>& out) const {
    if (tiles < kTiles) [[likely]]
      return;
    const float factor[2] = {softmax.decay_since(0, peak_[0]), softmax.decay_since(1, peak_[1])};
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i) out.x[i] = fmaf(sums_[i], factor[half_of(i)], out.x[i]);
  }

 private:
  volatile float sums_[kDim / 2], peak_[2];
};

}  // namespace fastattn::attention
