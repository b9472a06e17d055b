// Products of a vector and a matrix that is converted in registers as it streams past.
// Part of vector_body.h, whose rules apply.
#pragma once

#include <cstdint>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "cpu/half.h"
#include "cpu/vector_lanes.h"

namespace fastattn::cpu {
namespace {

enum class Fp16 : uint16_t {};
enum class Bf16 : uint16_t {};

float widen(float value) { return value; }
float widen(Fp16 value) { return from_fp16(static_cast<uint16_t>(value)); }
float widen(Bf16 value) { return from_bf16(static_cast<uint16_t>(value)); }
float widen(uint8_t value) { return from_uint8(value); }

template <class Element>
Floats load_wide(const Element* source) {
  float values[kWidth];
  for (int lane = 0; lane < kWidth; ++lane) values[lane] = widen(source[lane]);
  return load(values);
}

#ifdef __AVX2__
template <class Register>
Register load_bytes(const void* source) {
  Register value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

Floats load_wide(const float* source) { return load(source); }

// Compilers do not find these single instructions by themselves.
#ifdef __AVX512F__
// The unmasked forms draw a false warning from GCC 12.
constexpr __mmask16 kAllLanes = 0xFFFF;
Floats load_wide(const Fp16* source) {
  return _mm512_maskz_cvtph_ps(kAllLanes, load_bytes<__m256i>(source));
}
auto extend(const Bf16* source) {
  return _mm512_maskz_cvtepu16_epi32(kAllLanes, load_bytes<__m256i>(source));
}
auto extend(const uint8_t* source) {
  return _mm512_maskz_cvtepu8_epi32(kAllLanes, load_bytes<__m128i>(source));
}
#else
Floats load_wide(const Fp16* source) { return _mm256_cvtph_ps(load_bytes<__m128i>(source)); }
auto extend(const Bf16* source) { return _mm256_cvtepu16_epi32(load_bytes<__m128i>(source)); }
auto extend(const uint8_t* source) { return _mm256_cvtepu8_epi32(_mm_loadu_si64(source)); }
#endif

Floats load_wide(const Bf16* source) {
  return __builtin_bit_cast(Floats, __builtin_bit_cast(Words, extend(source)) << 16);
}
Floats load_wide(const uint8_t* source) {
  using Integers [[gnu::vector_size(4 * kWidth)]] = int32_t;
  const Integers centred = __builtin_bit_cast(Integers, extend(source)) - kByteCentre;
  return __builtin_convertvector(centred, Floats);
}
#endif

// Calls visit(first line, its index, Group<n>) for groups of n lines. Several lines at a time
// share the loads of the vector, and keep more reads from memory in flight.
template <int kCount>
struct Group {};

template <class Visit>
void for_line_groups(const Lines& lines, const Visit& visit) {
  const auto run = [&](const auto* data) {
    int i = 0;
    for (; i + 8 <= lines.count; i += 8) {
      visit(data + lines.offset + i * lines.stride, i, Group<8>{});
    }
    for (; i < lines.count; ++i) visit(data + lines.offset + i * lines.stride, i, Group<1>{});
  };
  switch (lines.dtype) {
    case FASTATTN_DTYPE_FLOAT16:
      return run(static_cast<const Fp16*>(lines.data));
    case FASTATTN_DTYPE_BFLOAT16:
      return run(static_cast<const Bf16*>(lines.data));
    case FASTATTN_DTYPE_UINT8:
      return run(static_cast<const uint8_t*>(lines.data));
    default:
      return run(static_cast<const float*>(lines.data));
  }
}

void dot_lines(const Lines& lines, const float* x, float* y) {
  const int64_t stride = lines.stride;
  const int length = lines.length, whole = length / kWidth * kWidth;
  for_line_groups(lines, [=]<int kCount>(const auto* line, int index, Group<kCount>) {
    constexpr int kRun = 64 * kWidth;  // short runs keep a long sum accurate
    Floats totals[kCount] = {};
    for (int first = 0; first < whole; first += kRun) {
      const int end = first + kRun < whole ? first + kRun : whole;
      Floats sums[kCount] = {};
      for (int j = first; j < end; j += kWidth) {
#pragma GCC unroll 8
        for (int i = 0; i < kCount; ++i) sums[i] += load(x + j) * load_wide(line + i * stride + j);
      }
      for (int i = 0; i < kCount; ++i) totals[i] += sums[i];
    }
    for (int i = 0; i < kCount; ++i) {
      double sum = 0;
      for (int lane = 0; lane < kWidth; ++lane) sum += totals[i][lane];
      for (int j = whole; j < length; ++j) sum += x[j] * widen(line[i * stride + j]);
      y[index + i] = static_cast<float>(sum);
    }
  });
}

void add_lines(const Lines& lines, const float* x, float* y) {
  const int64_t stride = lines.stride;
  const int length = lines.length, whole = length / kWidth * kWidth;
  for_line_groups(lines, [=]<int kCount>(const auto* line, int index, Group<kCount>) {
    float factors[kCount];
    for (int i = 0; i < kCount; ++i) factors[i] = x[index + i];
    for (int j = 0; j < whole; j += kWidth) {
      Floats sum{};
#pragma GCC unroll 8
      for (int i = 0; i < kCount; ++i) sum += factors[i] * load_wide(line + i * stride + j);
      store(y + j, load(y + j) + sum);
    }
    for (int j = whole; j < length; ++j) {
      float sum = 0;
      for (int i = 0; i < kCount; ++i) sum += factors[i] * widen(line[i * stride + j]);
      y[j] += sum;
    }
  });
}

}  // namespace
}  // namespace fastattn::cpu
