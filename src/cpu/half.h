// Conversions of fp16 and bf16 bit patterns, rounding to the nearest value and ties to even.
//
// They select instead of branching, so that loops over them vectorise. They are static and call
// nothing, because they are compiled for several instruction sets: see vector_body.h.
#pragma once

#include <cstdint>

namespace fastattn::cpu {

static inline uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
static inline float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

inline constexpr uint32_t kSignBit = 0x80000000, kInfinityBits = 0x7F800000;
inline constexpr uint32_t kFp16Rebias = (127 - 15) << 23;

static inline float from_bf16(uint16_t bits) { return float_of(uint32_t{bits} << 16); }

static inline uint16_t to_bf16(float value) {
  const uint32_t bits = bits_of(value);
  const uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
  const uint32_t quiet = bits | 0x00400000;
  return static_cast<uint16_t>(((bits & ~kSignBit) > kInfinityBits ? quiet : rounded) >> 16);
}

static inline float from_fp16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 2 * kFp16Rebias : kFp16Rebias);
  const uint32_t denormal = bits_of(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return float_of((magnitude < 0x0400 ? denormal : normal) | (bits & 0x8000U) << 16);
}

static inline uint16_t to_fp16(float value) {
  const uint32_t magnitude = bits_of(value) & ~kSignBit;
  const uint32_t normal = (magnitude - kFp16Rebias + 0x0FFF + (magnitude >> 13 & 1)) >> 13;
  // The last place of 0.5 is 2^-24, as is a denormal's, so the addition does the rounding.
  const uint32_t denormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
  const uint32_t finite = magnitude < bits_of(0x1p-14F) ? denormal : normal;
  const uint32_t special = magnitude > kInfinityBits ? 0x7E00 : 0x7C00;
  return static_cast<uint16_t>((magnitude >= bits_of(0x1p16F) ? special : finite) |
                               (bits_of(value) & kSignBit) >> 16);
}

// E4M3 has a bias of 7, no infinity, and one NaN of each sign.
static inline float from_e4m3(uint8_t bits) {
  const uint32_t magnitude = bits & 0x7FU;
  const float value = from_fp16(static_cast<uint16_t>(magnitude << 7 | (bits & 0x80U) << 8)) * 256;
  return magnitude == 0x7F ? __builtin_nanf("") : value;
}

// Bytes are read centred, which keeps the partial sums of their products small.
inline constexpr int kByteCentre = 128;
static inline float from_uint8(uint8_t byte) { return static_cast<float>(byte - kByteCentre); }

// Truncates, and sets the last bit if anything was lost. Rounding the result to a 16-bit type
// then gives what rounding `value` itself would.
static inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || __builtin_isnan(value) != 0) return nearest;
  const bool grew = __builtin_fabs(nearest) > __builtin_fabs(value);
  return float_of((bits_of(nearest) - (grew ? 1 : 0)) | 1);
}

}  // namespace fastattn::cpu
