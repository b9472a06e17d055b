// Vector access to eight elements of any type.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/numeric.cuh"
#include "cuda/shared_memory.cuh"

namespace fastattn::cuda {

// A float, or for bytes an integer.
template <class T>
__device__ __forceinline__ auto widen(T value) {
  return static_cast<std::conditional_t<sizeof(T) == 1, uint32_t, float>>(value);
}

// Starts to bring the line at any address, valid or not, into the caches.
__device__ __forceinline__ void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Eight elements as whole registers.
template <class T>
struct Chunk {
  uint32_t word[2 * sizeof(T)];

  __device__ __forceinline__ void load(const T* source) {
    if constexpr (sizeof(T) == 1) {
      const uint2 part = *reinterpret_cast<const uint2*>(source);
      word[0] = part.x, word[1] = part.y;
    } else {
#pragma unroll
      for (int i = 0; i < static_cast<int>(sizeof(T)) / 2; ++i) {
        const uint4 part = reinterpret_cast<const uint4*>(source)[i];
        word[4 * i] = part.x, word[4 * i + 1] = part.y;
        word[4 * i + 2] = part.z, word[4 * i + 3] = part.w;
      }
    }
  }
  __device__ __forceinline__ void gather(const T* source, int64_t step) {
    using Bits = std::conditional_t<sizeof(T) == 1, uint8_t,
                                    std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>;
    constexpr int kPerWord = 4 / sizeof(T);
#pragma unroll
    for (int i = 0; i < 8; ++i, source += step) {
      word[i / kPerWord] |= uint32_t{*reinterpret_cast<const Bits*>(source)}
                            << i % kPerWord * 8 * sizeof(T);
    }
  }
  __device__ __forceinline__ void store(T* destination) const {
    if constexpr (sizeof(T) == 1) {
      *reinterpret_cast<uint2*>(destination) = {word[0], word[1]};
    } else {
#pragma unroll
      for (int i = 0; i < static_cast<int>(sizeof(T)) / 2; ++i) {
        store_global(reinterpret_cast<uint4*>(destination) + i,
                     {word[4 * i], word[4 * i + 1], word[4 * i + 2], word[4 * i + 3]});
      }
    }
  }

  // As widen() gives it.
  [[nodiscard]] __device__ __forceinline__ auto get(int i) const {
    if constexpr (sizeof(T) == 1) {
      return word[i / 4] >> i % 4 * 8 & 0xFF;
    } else if constexpr (sizeof(T) == 2) {
      const float2 pair = unpack_pair<T>(word[i / 2]);
      return i % 2 == 0 ? pair.x : pair.y;
    } else {
      return __uint_as_float(word[i]);
    }
  }
  // From value(0) to value(7).
  template <class Value>
  static __device__ __forceinline__ Chunk of(const Value& value) {
    Chunk chunk{};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if constexpr (sizeof(T) == 1) {
        chunk.word[i / 4] |= static_cast<uint32_t>(value(i)) << i % 4 * 8;
      } else if constexpr (sizeof(T) == 2) {
        if (i % 2 == 0) chunk.word[i / 2] = pack_pair<T>(value(i), value(i + 1));
      } else {
        chunk.word[i] = __float_as_uint(value(i));
      }
    }
    return chunk;
  }
};

template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// One element with the interface of a Chunk.
template <class T>
struct Single {
  T value;

  __device__ __forceinline__ void load(const T* source) { value = *source; }

  __device__ __forceinline__ void store(T* destination) const { *destination = value; }
  [[nodiscard]] __device__ __forceinline__ auto get(int /*i*/) const {
    return static_cast<std::conditional_t<sizeof(T) == 1, uint32_t, Wide<T>>>(value);
  }
  template <class Value>
  static __device__ __forceinline__ Single of(const Value& value) {
    return {static_cast<T>(value(0))};
  }
};

template <class T, int kWidth>
using Packet = std::conditional_t<kWidth == 8, Chunk<T>, Single<T>>;

}  // namespace fastattn::cuda
