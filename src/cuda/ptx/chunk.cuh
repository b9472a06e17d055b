// Vector access to eight elements of any type.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/shared_memory.cuh"
#include "cuda/ptx/warp.cuh"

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

// Elements of FLOAT16, BFLOAT16 or FLOAT32, where the type is known only at run time.

// These stay as they were loaded until they are used, so that no load waits for another. For the
// same reason, every type arrives in the same registers. They are zeros unless they `exist`.
class AnyChunk {
 public:
  __device__ __forceinline__ AnyChunk(const void* data, fastattn_dtype dtype, int64_t offset,
                                      bool exist)
      : dtype_(dtype) {
    const Half* from = static_cast<const Half*>(data) + (is_wide() ? 2 * offset : offset);
    if (exist) bits_[0].load(from);
    if (exist && is_wide()) bits_[1].load(from + 8);
  }

  __device__ __forceinline__ float operator[](int i) const {
    const float2 pair = unpack_pair<Bfloat>(bits_[0].word[i / 2]);
    const float other = is_wide()    ? __uint_as_float(bits_[i / 4].word[i % 4])
                        : i % 2 == 0 ? pair.x
                                     : pair.y;
    return dtype_ == FASTATTN_DTYPE_FLOAT16 ? bits_[0].get(i) : other;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool is_wide() const {
    return dtype_ == FASTATTN_DTYPE_FLOAT32;
  }

  fastattn_dtype dtype_;
  Chunk<Half> bits_[2]{};
};

// The same for one element.
class AnyElement {
 public:
  AnyElement() = default;
  __device__ __forceinline__ AnyElement(const void* data, fastattn_dtype dtype, int64_t offset,
                                        bool exists) {
    if (!exists) return;
    bits_ = dtype == FASTATTN_DTYPE_FLOAT32 ? static_cast<const uint32_t*>(data)[offset]
                                            : static_cast<const uint16_t*>(data)[offset];
  }

  [[nodiscard]] __device__ __forceinline__ float get(fastattn_dtype dtype) const {
    uint32_t bits = bits_;
    pin(bits);  // or the conversion would follow the load, and wait for it
    if (dtype == FASTATTN_DTYPE_FLOAT16) return unpack_pair<Half>(bits).x;
    return __uint_as_float(dtype == FASTATTN_DTYPE_FLOAT32 ? bits : bits << 16);
  }

 private:
  uint32_t bits_ = 0;
};

}  // namespace fastattn::cuda
