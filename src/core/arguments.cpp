#include "core/arguments.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/error.h"
#include "core/tensor.h"

namespace fastattn {

void load_struct(const void* source, const char* name, void* destination, size_t size) {
  constexpr uint64_t kLargest = 16384;  // anything larger is an uninitialised field
  if (source == nullptr) refuse(name, " is NULL");
  uint64_t given = 0;
  std::memcpy(&given, source, sizeof given);
  if (given == 0 || given % 8 != 0 || given > kLargest) {
    refuse(name, "->struct_size is ", given, ", but must be the struct's sizeof (", size,
           " in this release)");
  }
  const auto* bytes = static_cast<const unsigned char*>(source);
  for (uint64_t index = size; index < given; ++index) {
    if (bytes[index] != 0) {
      fail(FASTATTN_ERROR_UNSUPPORTED, name, " sets a field at byte ", index,
           ", but this release knows only its first ", size, " bytes");
    }
  }
  const size_t known = std::min<size_t>(given, size);
  std::memcpy(destination, source, known);
  std::memset(static_cast<char*>(destination) + known, 0, size - known);
}

bool load_flag(int32_t value, const char* name) {
  if (value != 0 && value != 1) refuse(name, " is ", value, ", but must be 0 or 1");
  return value == 1;
}

float load_finite(double value, const char* name) {
  if (std::isnan(value) || std::abs(value) > std::numeric_limits<float>::max()) {
    refuse(name, " is ", value, ", but must be finite as a float32");
  }
  return static_cast<float>(value);
}

float load_scale(int32_t has_scale, double scale, double fallback) {
  if (load_flag(has_scale, "has_scale")) return load_finite(scale, "scale");
  if (scale != 0) refuse("scale is ", scale, ", but has_scale is 0");
  return static_cast<float>(fallback);
}

void check_reserved(int32_t reserved) {
  if (reserved != 0) refuse("reserved is ", reserved, ", but must be 0");
}

void check_plan_dtype(int32_t dtype) {
  if (!is_floating(dtype) || dtype == FASTATTN_DTYPE_FLOAT64 ||
      dtype == FASTATTN_DTYPE_FLOAT8_E4M3) {
    refuse("dtype is ", dtype_name(dtype), ", but must be float16, bfloat16 or float32");
  }
}

}  // namespace fastattn
