// Element types, conversions and fast arithmetic.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <fastattn/core.h>

#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/error.h"

namespace fastattn::cuda {

using Half = __half;
using Bfloat = __nv_bfloat16;

template <class T>
concept Float16Bit = std::is_same_v<T, Half> || std::is_same_v<T, Bfloat>;

template <class T>
struct DtypeOf;
template <>
struct DtypeOf<Half> : std::integral_constant<fastattn_dtype, FASTATTN_DTYPE_FLOAT16> {};
template <>
struct DtypeOf<Bfloat> : std::integral_constant<fastattn_dtype, FASTATTN_DTYPE_BFLOAT16> {};
template <>
struct DtypeOf<float> : std::integral_constant<fastattn_dtype, FASTATTN_DTYPE_FLOAT32> {};

template <class T>
inline constexpr fastattn_dtype kDtype = DtypeOf<T>::value;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kLog2E = 1.4426950408889634F;
inline constexpr float kLn2 = 0.6931471805599453F;

// Calls body(T{}) with the one of the allowed types that `dtype` names.
template <class... Allowed, class Body>
void with_type(fastattn_dtype dtype, const Body& body) {
  if (!((dtype == kDtype<Allowed> && (body(Allowed{}), true)) || ...))
    fail(FASTATTN_ERROR_INTERNAL, "the kernel is not built for type ", dtype);
}

template <class Body>
void with_16_bit_type(fastattn_dtype dtype, const Body& body) {
  with_type<Half, Bfloat>(dtype, body);
}

template <class Body>
void with_float_type(fastattn_dtype dtype, const Body& body) {
  with_type<Half, Bfloat, float>(dtype, body);
}

// For kernels that take the type at run time: FLOAT16, BFLOAT16 or FLOAT32. It has no branch, which
// would make each of a series of loads wait for the one before.
__device__ inline float load_float(const void* data, fastattn_dtype dtype, int64_t offset) {
  const int wide = dtype == FASTATTN_DTYPE_FLOAT32 ? 1 : 0;
  const uint16_t* halves = static_cast<const uint16_t*>(data) + (offset << wide);
  const uint32_t bits = __byte_perm(halves[0], halves[wide], 0x5410);
  const float half = __half2float(__ushort_as_half(bits));
  const float other = __uint_as_float(bits & (wide != 0 ? 0xFFFFFFFF : 0xFFFF0000));
  return dtype == FASTATTN_DTYPE_FLOAT16 ? half : other;
}

__device__ inline void store_float(void* data, fastattn_dtype dtype, int64_t offset, float value) {
  if (dtype == FASTATTN_DTYPE_FLOAT32) {
    static_cast<float*>(data)[offset] = value;
  } else if (dtype == FASTATTN_DTYPE_FLOAT16) {
    static_cast<Half*>(data)[offset] = value;
  } else {
    static_cast<Bfloat*>(data)[offset] = value;
  }
}

// Two values of a 16-bit type in one register.
template <Float16Bit T>
__device__ __forceinline__ uint32_t pack_pair(float low, float high) {
  uint32_t pair = 0;
  if constexpr (std::is_same_v<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <Float16Bit T>
__device__ __forceinline__ float2 unpack_pair(uint32_t pair) {
  if constexpr (std::is_same_v<T, Half>) {
    return __half22float2(*reinterpret_cast<const __half2*>(&pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
  }
}

// Adds the dot product of two runs of eight 16-bit values.
template <Float16Bit T>
__device__ __forceinline__ float add_dot(float sum, uint4 a, uint4 b) {
  const uint32_t left[] = {a.x, a.y, a.z, a.w}, right[] = {b.x, b.y, b.z, b.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 x = unpack_pair<T>(left[i]), y = unpack_pair<T>(right[i]);
    sum = fmaf(x.y, y.y, fmaf(x.x, y.x, sum));
  }
  return sum;
}

template <Float16Bit T>
using Pair = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;

template <Float16Bit T>
__device__ __forceinline__ uint32_t pair_sum(uint32_t a, uint32_t b) {
  const Pair<T> sum = __hadd2(*reinterpret_cast<Pair<T>*>(&a), *reinterpret_cast<Pair<T>*>(&b));
  return *reinterpret_cast<const uint32_t*>(&sum);
}

// This keeps a NaN.
template <Float16Bit T>
__device__ __forceinline__ uint32_t pair_max(uint32_t a, uint32_t b) {
  const Pair<T> top = __hmax2_nan(*reinterpret_cast<Pair<T>*>(&a), *reinterpret_cast<Pair<T>*>(&b));
  return *reinterpret_cast<const uint32_t*>(&top);
}

// A mask of the halves that are positive or NaN.
template <Float16Bit T>
__device__ __forceinline__ uint32_t pair_not_at_most_zero(uint32_t a) {
  const uint32_t zero = 0;
  return __hgtu2_mask(*reinterpret_cast<Pair<T>*>(&a), *reinterpret_cast<const Pair<T>*>(&zero));
}

// A mask for a packed pair: each half repeats the top bit of byte `first` or `first + 1`.
__device__ __forceinline__ uint32_t pair_mask(uint32_t bytes, int first) {
  uint32_t mask = 0;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(mask) : "r"(bytes), "r"(0x9988 + first * 0x1111));
  return mask;
}

// Bit by bit. The compiler would spend two instructions on the plain formula.
__device__ __forceinline__ uint32_t majority(uint32_t a, uint32_t b, uint32_t c) {
  asm("lop3.b32 %0, %1, %2, %0, 0xE8;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

__device__ __forceinline__ float fast_exp2(float x) {
  float y = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ __forceinline__ float fast_reciprocal(float x) {
  float y = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// tanh(y) / y for y = x * ratio up to kMost in size, within 3e-6 relative. The tanh instruction's
// 5e-4 would show in scores under a cap of 50.
class SmallTanh {
 public:
  static constexpr float kMost = 0.6F;

  // Whether the ratio's powers stay within fp32's range.
  static __device__ __forceinline__ bool takes(float ratio) {
    return ratio > 0x1p-15F && ratio <= 1;
  }

  // The results are `factor` times as large.
  __device__ __forceinline__ explicit SmallTanh(float ratio, float factor = 1) {
    const float square = __fmul_rn(ratio, ratio), fourth = __fmul_rn(square, square);
    terms_[0] = factor;
    terms_[1] = __fmul_rn(-0.33319074F * factor, square);
    terms_[2] = __fmul_rn(0.13086396F * factor, fourth);
    terms_[3] = __fmul_rn(-0.04138725F * factor, __fmul_rn(fourth, square));
  }
  [[nodiscard]] __device__ __forceinline__ float over_x(float x) const {
    const float square = __fmul_rn(x, x);
    return fmaf(fmaf(fmaf(terms_[3], square, terms_[2]), square, terms_[1]), square, terms_[0]);
  }

 private:
  float terms_[4];
};

// As accurate from there on.
__device__ __forceinline__ float large_tanh(float x) {
  return fmaf(-2, fast_reciprocal(1 + fast_exp2(2 * kLog2E * x)), 1);
}

// For any x, within 1e-5 relative.
__device__ __forceinline__ float fast_tanh(float x) {
  const float series = fmaf(x * x, x * (-1.0F / 3), x), ratio = large_tanh(x);
  return fabsf(x) < 0.06F ? series : ratio;
}

// Unlike fmaxf, this keeps a NaN.
__device__ __forceinline__ float at_least_zero(float x) {
  float y = 0;
  asm("max.NaN.f32 %0, %1, 0f00000000;" : "=f"(y) : "f"(x));
  return y;
}
__device__ __forceinline__ double at_least_zero(double x) { return x <= 0 ? 0 : x; }

}  // namespace fastattn::cuda
