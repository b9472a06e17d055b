// The loop over a row's tiles of keys, which sums P.V in parts.
//
// The tensor cores truncate where they add to an accumulator, so one that takes a million keys ends
// half a percent too small. Backward's dP - delta magnifies that many times. So the accumulator
// starts again from zero after every 16,384 keys, and the parts are added with rounding.
#pragma once

#include "kernels/attention/online_softmax.cuh"

namespace fastattn::attention {

// A fragment's earlier parts. Being volatile, they lie in local memory and take no registers.
template <int kDim>
class EarlierParts {
 public:
  __device__ __forceinline__ void take(bool is_first, const OnlineSoftmax& softmax,
                                       Fragment<kDim>& out) {
    if (!is_first) add_to(softmax, out);
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i) sums_[i] = out.x[i];
    peak_[0] = softmax.peak(0);
    peak_[1] = softmax.peak(1);
    out = {};
  }

  __device__ __forceinline__ void add_to(const OnlineSoftmax& softmax, Fragment<kDim>& out) const {
    const float factor[2] = {softmax.decay_since(0, peak_[0]), softmax.decay_since(1, peak_[1])};
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i) out.x[i] = fmaf(sums_[i], factor[half_of(i)], out.x[i]);
  }

 private:
  volatile float sums_[kDim / 2], peak_[2];
};

// Calls take(tile) for tiles of kKeys keys. Each call leaves the kCount fragments of `out` at the
// peaks of their softmaxes, with no product under way.
template <int kKeys, int kCount = 1, int kDim, class Take>
__device__ __forceinline__ void for_each_key_tile(Range tiles, const OnlineSoftmax* softmax,
                                                  Fragment<kDim>* out, const Take& take) {
  constexpr int kPart = 16384 / kKeys;
  EarlierParts<kDim> earlier[kCount];
#pragma unroll 1
  for (int tile = tiles.begin;;) {
#pragma unroll 1
    for (const int end = min(tile + kPart, tiles.end); tile < end; ++tile) take(tile);
    if (tiles.end - tiles.begin <= kPart) return;
    if (tile == tiles.end) break;
#pragma unroll
    for (int f = 0; f < kCount; ++f)
      earlier[f].take(tile == tiles.begin + kPart, softmax[f], out[f]);
  }
#pragma unroll
  for (int f = 0; f < kCount; ++f) earlier[f].add_to(softmax[f], out[f]);
}

}  // namespace fastattn::attention
