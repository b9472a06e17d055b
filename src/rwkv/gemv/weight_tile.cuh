// Weights in shared memory as the tensor cores' left operand: a strip of 128 outputs, 16 to a warp.
#pragma once

#include <type_traits>

#include "cuda/ptx/mma.cuh"

namespace fastattn::rwkv {

// 128 inputs of bytes, or 64 of 16 bits. A row runs along the weights' contiguous axis.
template <bool kBytes, bool kInputMajor>
using WeightTile = std::conditional_t<kBytes || kInputMajor, cuda::Tile<uint16_t, 128, 64>,
                                      cuda::Tile<uint16_t, 64, 128>>;

// Q - 128 for two of a word's bytes.
template <class T>
__device__ __forceinline__ uint32_t centred_pair(uint32_t word, int first, int second) {
  const uint32_t selector = 0x4040 | second << 8 | first;
  if constexpr (std::is_same_v<T, cuda::Half>) {
    // The pattern 0x6400 | Q is 1024 + Q.
    constexpr uint32_t kMinus1152 = 0xE480E480;
    return cuda::pair_sum<T>(__byte_perm(word, 0x64646464, selector), kMinus1152);
  } else {
    // With the seven low bits, 0x4300 makes 128 + Q % 128. The top one chooses -256 or -128.
    constexpr uint32_t kTopBits = 0x00800080, kMinus256 = 0xC380C380;
    const uint32_t pair = __byte_perm(word, 0x43434343, selector);
    return cuda::pair_sum<T>(pair & ~kTopBits, (pair & kTopBits) ^ kMinus256);
  }
}

// The weights of 32 inputs from `at`, as the two operands a[0] and a[1]. Bytes with
// contiguous inputs come in another order: of each 16, lane l has those from 4 * (l % 4).
template <class T, bool kBytes, bool kInputMajor>
__device__ __forceinline__ void load_weights(const WeightTile<kBytes, kInputMajor>& tile, int warp,
                                             int at, cuda::Block* a) {
  if constexpr (!kBytes) {
    constexpr cuda::Sum kSum = kInputMajor ? cuda::Sum::kAlongRows : cuda::Sum::kDownRows;
    a[0] = cuda::load_left<kSum>(tile, 16 * warp, at);
    a[1] = cuda::load_left<kSum>(tile, 16 * warp, at + 16);
  } else {
    // A word holds four inputs of one output, or two inputs of two.
    const cuda::Block raw =
        kInputMajor
            ? cuda::load_left<cuda::Sum::kAlongRows>(tile, 16 * warp, at / 2)
            : cuda::load_matrices<true>(tile.address(
                  at, 0, WeightTile<kBytes, kInputMajor>::offset(cuda::lane_index(), 8 * warp)));
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      const uint32_t low = raw.x[2 * k], high = raw.x[2 * k + 1];
      a[k] = kInputMajor ? cuda::Block{{centred_pair<T>(low, 0, 1), centred_pair<T>(high, 0, 1),
                                        centred_pair<T>(low, 2, 3), centred_pair<T>(high, 2, 3)}}
                         : cuda::Block{{centred_pair<T>(low, 0, 2), centred_pair<T>(low, 1, 3),
                                        centred_pair<T>(high, 0, 2), centred_pair<T>(high, 1, 3)}};
    }
  }
}

// The output, within a strip, of one of a thread's two rows. They are `paired` for bytes with
// contiguous outputs.
__device__ __forceinline__ int output_of(bool paired, int warp, int half) {
  return 16 * warp + (paired ? 2 * cuda::lane_row() + half : cuda::lane_row() + 8 * half);
}

}  // namespace fastattn::rwkv
