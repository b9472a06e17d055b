// Numbers that lie on and beyond the edges of what arguments may be.
#pragma once

#include <cstdlib>
#include <memory>

#include "calls/choices.h"

namespace fastattn::test::fuzz {

// Small, or next to a power of two, and now and then negative.
inline int64_t wild_integer(calls::Choices& choices) {
  if (choices.chance(0.4)) return choices.between(-2, 9);
  const int power = choices.chance(0.5) ? choices.pick({7, 8, 16, 28, 29, 30, 31, 32, 62, 63})
                                        : choices.between(4, 63);
  const uint64_t near = (uint64_t{1} << power) + choices.between(-1, 1);
  return static_cast<int64_t>(choices.chance(0.15) ? 0 - near : near);
}

inline int32_t wild_int32(calls::Choices& choices) {
  return static_cast<int32_t>(wild_integer(choices));
}

inline double wild_double(calls::Choices& choices) {
  const double magnitude = choices.pick({0.0, 5e-324, 1e-46, 1e-38, 1e-9, 0.5, 1 - 0x1p-53, 1.0,
                                         1 + 0x1p-52, 1e5, 1e30, 3.4e38, 1e300, kInfinity, kNan});
  return choices.chance(0.25) ? -magnitude : magnitude;
}

// A block of exactly this size, so that ASan sees any access past it.
using Block = std::unique_ptr<uint8_t, decltype(&std::free)>;

inline Block allocate_exactly(size_t bytes, size_t alignment = 16) {
  void* data = nullptr;
  if (posix_memalign(&data, alignment, bytes) != 0) throw std::bad_alloc();
  return {static_cast<uint8_t*>(data), std::free};
}

}  // namespace fastattn::test::fuzz
