// Rounding, storage formats and random numbers, written apart from the library's own.
#pragma once

#include <fastattn/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

namespace fastattn::test {

using Values = std::vector<double>;  // a tensor's elements in row-major order

inline constexpr fastattn_dtype kHalf = FASTATTN_DTYPE_FLOAT16;
inline constexpr fastattn_dtype kBfloat = FASTATTN_DTYPE_BFLOAT16;
inline constexpr fastattn_dtype kFloat = FASTATTN_DTYPE_FLOAT32;
inline constexpr fastattn_dtype kDouble = FASTATTN_DTYPE_FLOAT64;
inline constexpr fastattn_dtype kFloat8 = FASTATTN_DTYPE_FLOAT8_E4M3;
inline constexpr std::array kShortTypes{kHalf, kBfloat};
inline constexpr std::array kComputeTypes{kHalf, kBfloat, kFloat};

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// A binary floating-point type.
struct Format {
  int fraction_bits, min_exponent;
  double largest;
  double overflow = kInfinity;  // what lies beyond the largest becomes this

  static Format of(fastattn_dtype dtype);

  [[nodiscard]] double epsilon() const { return std::ldexp(1.0, -fraction_bits); }

  // To nearest, ties to even, with denormals.
  [[nodiscard]] double round(double value) const {
    if (fraction_bits == 52) return value;
    const auto power = [](int exponent) {
      return std::bit_cast<double>(uint64_t{1023U + exponent} << 52);
    };
    const auto leading = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & 0x7FFULL << 52);
    // Adding this power of two pushes the unwanted bits off the end of a double.
    const double pusher =
        std::min(std::max(leading, power(min_exponent)), 0x1p200) * power(52 - fraction_bits);
    const double magnitude = (std::abs(value) + pusher) - pusher;
    return std::copysign(magnitude > largest ? overflow : magnitude, value);
  }
};

void round_all(fastattn_dtype dtype, Values& values);

const char* type_name(fastattn_dtype dtype);

// Between `count` doubles and elements of any type that lie `stride` elements apart.
void encode(fastattn_dtype dtype, const double* values, int64_t count, int64_t stride, void* data);
void decode(fastattn_dtype dtype, const void* data, int64_t count, int64_t stride, double* values);

// SplitMix64: unlike the standard distributions, it draws the same cases everywhere.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits() {
    uint64_t mixed = state_ += kIncrement;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    return mixed ^ mixed >> 31;
  }
  // Both ends are included.
  int between(int low, int high) { return low + static_cast<int>(bits() % (high - low + 1)); }
  bool chance(double p) { return static_cast<double>(bits() >> 11) * 0x1p-53 < p; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }
  // Bell-shaped, with mean 0 and variance 1: the sum of four uniform numbers.
  double normal() {
    const uint64_t word = bits();
    const uint64_t sum =
        (word & 0xFFFF) + (word >> 16 & 0xFFFF) + (word >> 32 & 0xFFFF) + (word >> 48);
    return (static_cast<double>(sum) - 131070) / 37837.2;
  }
  // Numbers that the type holds exactly.
  Values normals(int64_t count, fastattn_dtype dtype, double deviation = 1);

 private:
  static constexpr uint64_t kIncrement = 0x9E3779B97F4A7C15;
  uint64_t state_;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

}  // namespace fastattn::test
