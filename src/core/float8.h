// Rounding to E4M3, for the CPU and for GPUs that have no instruction for it.
#pragma once

#include <bit>
#include <cstdint>

#include "core/portable.h"

namespace fastattn {

// To the nearest value, and ties to even. What lies beyond 448 saturates, and every NaN is 0x7F.
FASTATTN_PORTABLE uint8_t to_e4m3(float value) {
  constexpr uint32_t kInfinity = 0x7F800000, kRebias = (127 - 7) << 23;
  constexpr uint32_t kLargest = 0x43E00000, kLeastNormal = kRebias + (1 << 23);
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t size = bits & 0x7FFFFFFF, magnitude = size < kLargest ? size : kLargest;
  const uint32_t normal = (magnitude - kRebias + 0x7FFFF + (magnitude >> 20 & 1)) >> 20;
  // The last place of 2^14 is 2^-9, as is a denormal's, so the addition does the rounding.
  const uint32_t denormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) & 0xF;
  const uint32_t finite = (magnitude < kLeastNormal ? denormal : normal) | (bits >> 24 & 0x80);
  return static_cast<uint8_t>(size > kInfinity ? 0x7F : finite);
}

}  // namespace fastattn
