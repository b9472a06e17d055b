// The keys that a block's KeyMasks leave visible, as bits in shared memory.
#pragma once

#include "attention/cuda/decode/splits.h"
#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/warp.cuh"

namespace fastattn::attention {

// Some of a split's steps. Each takes the keys from key(step).
struct Span {
  int first_key, stride, steps;

  [[nodiscard]] __device__ __forceinline__ int key(int step) const {
    return first_key + step * stride;
  }
};

// The most keys of a span: as many as one sum of the tensor cores may take.
inline constexpr int kSpanKeys = 16384;

template <int kKeys>
class ShownKeys {
 public:
  // By the whole block, for a span that is not empty. `head` is any of its query heads. Bits past
  // the length are arbitrary.
  template <int kWarps>
  __device__ __forceinline__ void read(const KeyMasks& masks, const Sequence& sequence, int head,
                                       const Span& span) {
    constexpr int kAtOnce = 4;  // loads in flight
    const int batch = sequence.batch, count = span.steps * kWords;
#pragma unroll 1
    for (int first = cuda::warp_index(); first < count; first += kAtOnce * kWarps) {
      int keys[kAtOnce];
      bool shown[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int word = min(first + i * kWarps, count - 1);
        keys[i] = min(span.key(word / kWords) + word % kWords * 32 + cuda::lane_index(),
                      sequence.k_length - 1);
        shown[i] = true;
      }
      const auto require = [&](const void* tensor, const auto& shows) {
        if (tensor == nullptr) return;
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) shown[i] &= shows(keys[i]);
      };
      require(masks.key_mask.data, [&](int key) {
        return *masks.key_mask.row<uint8_t>(batch, sequence.k_start + key, 0) != 0;
      });
      require(masks.mask.data, [&](int key) {
        const int64_t offset = masks.mask.offset(batch, head, 0, key);
        return static_cast<const uint8_t*>(masks.mask.data)[offset] != 0;
      });
      require(masks.bias.data, [&](int key) {
        const int64_t offset = masks.bias.offset(batch, head, 0, key);
        return !(cuda::load_float(masks.bias.data, masks.bias.dtype, offset) <= kHiddenBias);
      });
      require(masks.block_mask.blocks.data, [&](int key) {
        return masks.block_mask.at(batch, head, 0, key / masks.block_mask.keys);
      });
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const uint32_t bits = __ballot_sync(cuda::kAllLanes, shown[i]);
        if (cuda::lane_index() == 0 && first + i * kWarps < count)
          words_[first + i * kWarps] = bits;
      }
    }
    __syncthreads();
  }

  // A bit for each of the step's keys.
  [[nodiscard]] __device__ __forceinline__ uint64_t of(int step) const {
    if constexpr (kWords == 1) {
      return words_[step];
    } else {
      return words_[2 * step] | uint64_t{words_[2 * step + 1]} << 32;
    }
  }

  // By a whole warp: the first step from `step` on that shows a key, or else one past the span.
  [[nodiscard]] __device__ __forceinline__ int first_from(int step, const Span& span) const {
#pragma unroll 1
    for (; step < span.steps; step += 32) {
      const int own = step + cuda::lane_index();
      const uint32_t found = __ballot_sync(cuda::kAllLanes, own < span.steps && of(own) != 0);
      if (found != 0) return step + __ffs(static_cast<int>(found)) - 1;
    }
    return span.steps;
  }

 private:
  static constexpr int kWords = kKeys / 32;
  static_assert(kWords == 1 || kWords == 2);

  alignas(8) uint32_t words_[kSpanKeys / 32];
};

}  // namespace fastattn::attention
