// The values of an FP8 cache, which are E4M3.
#pragma once

#include <cstdint>

#include "core/float8.h"
#include "cuda/ptx/numeric.cuh"

namespace fastattn::cuda {

// Two values as a pair of fp16, which holds them exactly.
__device__ __forceinline__ uint32_t float8_to_halves(uint16_t two) {
#if __CUDA_ARCH__ >= 890
  uint32_t pair = 0;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(two));
  return pair;
#else
  // Moved into place, a value is 2^-8 of itself. Only NaN's magnitude carries when 1 is added.
  const uint32_t spread = __byte_perm(two, 0, 0x1404), magnitude = spread >> 1 & 0x3F803F80;
  const uint32_t nan = ((magnitude + 0x00800080) >> 14 & 0x00010001) * 0x7FFF;
  const uint32_t small = (spread & 0x80008000) | magnitude | nan;
  const __half2 pair = __hmul2(*reinterpret_cast<const __half2*>(&small), __float2half2_rn(256));
  return *reinterpret_cast<const uint32_t*>(&pair);
#endif
}

// Likewise for either 16-bit type.
template <Float16Bit T>
__device__ __forceinline__ uint32_t float8_to_pair(uint16_t two) {
  const uint32_t halves = float8_to_halves(two);
  if constexpr (std::is_same_v<T, Half>) return halves;
  const float2 values = unpack_pair<Half>(halves);
  return pack_pair<T>(values.x, values.y);
}

__device__ __forceinline__ float float8_to_float(uint8_t bits) {
  return unpack_pair<Half>(float8_to_halves(bits)).x;
}

// The bits that to_e4m3() gives.
__device__ __forceinline__ uint8_t float_to_float8(float value) {
#if __CUDA_ARCH__ >= 890
  uint16_t two = 0;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(two) : "f"(0.0F), "f"(value));
  return static_cast<uint8_t>(two);
#else
  return to_e4m3(value);
#endif
}

}  // namespace fastattn::cuda
