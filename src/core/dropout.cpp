#include "core/dropout.h"

#include <cmath>

#include "core/error.h"

namespace fastattn {

Dropout make_dropout(double p, const fastattn_rng& rng) {
  if (std::isnan(p) || p < 0 || p > 1) refuse("dropout_p is ", p, ", outside 0 to 1");
  for (const uint64_t* pointer : {rng.seed_pointer, rng.offset_pointer}) {
    if (reinterpret_cast<uintptr_t>(pointer) % alignof(uint64_t) != 0) {
      refuse("rng has the pointer ", static_cast<const void*>(pointer),
             ", which is not aligned to 8 bytes");
    }
  }
  const double kept = 256 * (1 - p);
  const auto level = static_cast<uint32_t>(kept);
  // Level 256, which always keeps, is bit 7 plus 128.
  const uint32_t high = level >= 128 ? 128 : 0;
  return {.rng = rng,
          .enabled = p > 0,
          .keep_scale = p < 1 ? static_cast<float>(1 / (1 - p)) : 0.0F,
          .level_high = high * 0x01010101,
          .level_low = (level - high) * 0x01010101,
          .fraction = static_cast<uint32_t>(std::ldexp(kept - level, 32)),
          .wide_keep_scale = p < 1 ? 1 / (1 - p) : 0,
          .known_key = Dropout::derive_key({rng.seed, rng.offset, nullptr, nullptr})};
}

}  // namespace fastattn
