// Reading the caller's structs, which may come from an older or a newer header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace fastattn {

void load_struct(const void* source, const char* name, void* destination, size_t size);

// A copy at this release's size: a shorter struct is zero-extended.
template <class Struct>
Struct load(const Struct* source, const char* name) {
  static_assert(std::is_trivial_v<Struct> && offsetof(Struct, struct_size) == 0);
  Struct result;
  load_struct(source, name, &result, sizeof result);
  return result;
}

// A flag must be 0 or 1, which keeps other values free for later meanings.
bool load_flag(int32_t value, const char* name);

// A number that the kernels use as a float.
float load_finite(double value, const char* name);

// The fields has_scale and scale.
float load_scale(int32_t has_scale, double scale, double fallback);

void check_reserved(int32_t reserved);

// A plan's type: FLOAT16, BFLOAT16 or FLOAT32.
void check_plan_dtype(int32_t dtype);

}  // namespace fastattn
