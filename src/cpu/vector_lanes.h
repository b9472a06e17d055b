// One vector of floats, and its arithmetic. Part of vector_body.h, whose rules apply.
#pragma once

#include <cstdint>

#include "cpu/vector.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace fastattn::cpu {
namespace {

// A block of the product holds kBlockRows x kBlockVectors sums in registers.
constexpr int kBlockRows = 6;
#if defined(__AVX512F__)
constexpr int kWidth = 16, kBlockVectors = 4;
#elif defined(__AVX2__)
constexpr int kWidth = 8, kBlockVectors = 2;
#elif defined(__aarch64__)
constexpr int kWidth = 4, kBlockVectors = 4;
#else
constexpr int kWidth = 4, kBlockVectors = 2;
#endif
static_assert(kLanes % kWidth == 0, "a tile's padding must hold whole vectors");

using Floats [[gnu::vector_size(4 * kWidth)]] = float;
using Words [[gnu::vector_size(4 * kWidth)]] = uint32_t;

Floats load(const float* source) {
  Floats value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

void store(float* destination, Floats value) {
  __builtin_memcpy(destination, &value, sizeof value);
}

Floats splat(float value) { return value - Floats{}; }

// a b + c, rounded alike wherever it stands. Left to itself, GCC may not fuse a loop's only sum.
Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

// Both give x if either argument is NaN.
Floats at_least(Floats x, Floats bound) { return bound > x ? bound : x; }
Floats at_most(Floats x, Floats bound) { return bound < x ? bound : x; }

// ---- Exponentials ----

constexpr float kUnderflow = -87.0F;  // exp of anything less is close to denormal, and taken as 0

// exp(x) = power (1 + rest), with power a power of two.
struct Exponential {
  Floats power, rest;
};

// For x <= 0, or NaN.
Exponential split_exp(Floats x) {
  x = at_least(x, splat(kUnderflow));
  // At 1.5 * 2^23 the last place is 1, so the low bits of `biased` are a float's exponent field.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Floats biased = x * 0x1.715476p0F + kRounder;  // log2(e)
  const Floats n = biased - kRounder;
  // ln 2 in two parts, the first so short that its product with n is exact.
  const Floats r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
  // |r| <= ln(2) / 2, where Taylor's series to r^7 is within 6e-9.
  Floats series = r * (1.0F / 5040) + 1.0F / 720;
  series = series * r + 1.0F / 120;
  series = series * r + 1.0F / 24;
  series = series * r + 1.0F / 6;
  series = series * r + 0.5F;
  return {__builtin_bit_cast(Floats, __builtin_bit_cast(Words, biased) << 23), series * r * r + r};
}

Floats exp_nonpositive(Floats x) {
  const auto [power, rest] = split_exp(x);
  return x < kUnderflow ? Floats{} : power * (rest + 1.0F);
}

// Through exp(-2|x|) - 1, which keeps its relative accuracy near 0.
Floats hyperbolic_tangent(Floats x) {
  const auto [power, rest] = split_exp(-2.0F * at_least(x, -x));
  const Floats less_one = power * rest + (power - 1.0F);
  const Floats negative = less_one / (less_one + 2.0F);
  return x < 0.0F ? negative : -negative;
}

}  // namespace
}  // namespace fastattn::cpu
