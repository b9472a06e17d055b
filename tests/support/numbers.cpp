#include "support/numbers.h"

#include "support/parallel.h"

namespace fastattn::test {
namespace {

// Scaling by 2^-112 lines float16's exponents and denormals up with those of float32.
uint16_t half_bits(double rounded) {
  const uint32_t bits = std::bit_cast<uint32_t>(static_cast<float>(rounded * 0x1p-112));
  // This also shortens the exponent of an infinity or a quiet NaN.
  return (bits >> 16 & 0x8000) | (bits >> 13 & 0x7FFF);
}

double half_value(uint16_t bits) {
  const uint32_t rest = bits & 0x7FFFU;
  double magnitude = std::bit_cast<float>(rest << 13) * 0x1p112;
  if (rest >= 0x7C00) magnitude = rest == 0x7C00 ? kInfinity : kNan;
  return std::copysign(magnitude, static_cast<int16_t>(bits));
}

uint8_t float8_bits(double rounded) {
  if (std::isnan(rounded)) return 0x7F;
  const uint16_t half = half_bits(rounded / 256);
  return (half >> 8 & 0x80) | (half >> 7 & 0x7F);
}

double float8_value(uint8_t bits) {
  const int exponent = bits >> 3 & 15, fraction = bits & 7;
  if (exponent == 15 && fraction == 7) return kNan;
  const double magnitude =
      exponent == 0 ? fraction / 512.0 : (8 + fraction) * (1 << exponent) / 1024.0;
  return bits >= 0x80 ? -magnitude : magnitude;
}

}  // namespace

Format Format::of(fastattn_dtype dtype) {
  switch (dtype) {
    case kHalf:
      return {10, -14, 65504};
    case kBfloat:
      return {7, -126, 0x1.FEp127};
    case kFloat8:
      return {3, -6, 448, 448};
    case kFloat:
      return {23, -126, std::numeric_limits<float>::max()};
    default:
      return {52, -1022, std::numeric_limits<double>::max()};
  }
}

FASTATTN_TEST_VECTORISED
void round_all(fastattn_dtype dtype, Values& values) {
  const Format format = Format::of(dtype);
  for (double& value : values) value = format.round(value);
}

const char* type_name(fastattn_dtype dtype) {
  constexpr std::array kNames{"absent", "fp16",   "bf16",   "fp32",   "fp64",
                              "int32",  "int64",  "uint8",  "bool",   "int8",
                              "int16",  "uint16", "uint32", "uint64", "fp8"};
  return kNames.at(dtype);
}

FASTATTN_TEST_VECTORISED
void encode(fastattn_dtype dtype, const double* values, int64_t count, int64_t stride, void* data) {
  const Format format = Format::of(dtype);
  const auto store = [&](auto convert) {
    auto* elements = static_cast<decltype(convert(0.0))*>(data);
    for (int64_t i = 0; i < count; ++i) elements[i * stride] = convert(format.round(values[i]));
  };
  switch (dtype) {
    case kHalf:
      return store([](double x) { return half_bits(x); });
    case kBfloat:
      return store([](double x) {
        return static_cast<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(x)) >> 16);
      });
    case kFloat8:
      return store([](double x) { return float8_bits(x); });
    case kFloat:
      return store([](double x) { return static_cast<float>(x); });
    case kDouble:
      return store([](double x) { return x; });
    case FASTATTN_DTYPE_INT32:
      return store([](double x) { return static_cast<int32_t>(x); });
    case FASTATTN_DTYPE_INT64:
      return store([](double x) { return static_cast<int64_t>(x); });
    case FASTATTN_DTYPE_INT8:
      return store([](double x) { return static_cast<int8_t>(x); });
    case FASTATTN_DTYPE_INT16:
      return store([](double x) { return static_cast<int16_t>(x); });
    case FASTATTN_DTYPE_UINT16:
      return store([](double x) { return static_cast<uint16_t>(x); });
    case FASTATTN_DTYPE_UINT32:
      return store([](double x) { return static_cast<uint32_t>(x); });
    case FASTATTN_DTYPE_UINT64:
      return store([](double x) { return static_cast<uint64_t>(x); });
    default:
      return store([](double x) { return static_cast<uint8_t>(x); });
  }
}

FASTATTN_TEST_VECTORISED
void decode(fastattn_dtype dtype, const void* data, int64_t count, int64_t stride, double* values) {
  const auto load = [&](auto element, auto convert) {
    const auto* elements = static_cast<const decltype(element)*>(data);
    for (int64_t i = 0; i < count; ++i) values[i] = convert(elements[i * stride]);
  };
  const auto widen = [](auto x) { return static_cast<double>(x); };
  switch (dtype) {
    case kHalf:
      return load(uint16_t{}, [](uint16_t bits) { return half_value(bits); });
    case kBfloat:
      return load(uint16_t{}, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case kFloat8:
      return load(uint8_t{}, [](uint8_t bits) { return float8_value(bits); });
    case kFloat:
      return load(float{}, widen);
    case kDouble:
      return load(double{}, widen);
    case FASTATTN_DTYPE_INT32:
      return load(int32_t{}, widen);
    case FASTATTN_DTYPE_INT64:
      return load(int64_t{}, widen);
    case FASTATTN_DTYPE_INT8:
      return load(int8_t{}, widen);
    case FASTATTN_DTYPE_INT16:
      return load(int16_t{}, widen);
    case FASTATTN_DTYPE_UINT16:
      return load(uint16_t{}, widen);
    case FASTATTN_DTYPE_UINT32:
      return load(uint32_t{}, widen);
    case FASTATTN_DTYPE_UINT64:
      return load(uint64_t{}, widen);
    default:
      return load(uint8_t{}, widen);
  }
}

Values Random::normals(int64_t count, fastattn_dtype dtype, double deviation) {
  Values values(count);
  // The state only counts, so each thread can start where its part does.
  parallel_ranges(count, 1, [&](int64_t begin, int64_t end) {
    Random part(state_ + begin * kIncrement);
    for (int64_t i = begin; i < end; ++i) values[i] = deviation * part.normal();
  });
  state_ += count * kIncrement;
  round_all(dtype, values);
  return values;
}

}  // namespace fastattn::test
