#include "shared/dropout.h"

#include <algorithm>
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
  const double whole = std::floor(kept);
  const auto plane = [level = static_cast<uint32_t>(std::min(whole, 255.0))](int bit) {
    return (level >> bit & 1) * 0x0F0F0F0F | (level >> (bit + 4) & 1) * 0xF0F0F0F0;
  };
  return {.rng = rng,
          .enabled = p > 0,
          .keep_scale = p < 1 ? static_cast<float>(1 / (1 - p)) : 0.0F,
          .level = {plane(0), plane(1), plane(2), plane(3)},
          .least_carry = whole == 256 ? 0xFFFFFFFF : 0,
          .fraction = static_cast<uint32_t>(std::ldexp(kept - whole, 32)),
          .wide_keep_scale = p < 1 ? 1 / (1 - p) : 0,
          .known_key = Dropout::derive_key({rng.seed, rng.offset, nullptr, nullptr})};
}

}  // namespace fastattn
