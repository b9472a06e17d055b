// Converting between the integer types and BOOL, the same on every backend.
#pragma once

#include <fastattn/core.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/portable.h"

namespace fastattn {

// Calls visit with a value of the type that stores `dtype`.
template <class Visit>
FASTATTN_PORTABLE void with_integer_type(fastattn_dtype dtype, const Visit& visit) {
  switch (dtype) {
    case FASTATTN_DTYPE_INT8:
      return visit(int8_t{});
    case FASTATTN_DTYPE_INT16:
      return visit(int16_t{});
    case FASTATTN_DTYPE_INT32:
      return visit(int32_t{});
    case FASTATTN_DTYPE_INT64:
      return visit(int64_t{});
    case FASTATTN_DTYPE_UINT16:
      return visit(uint16_t{});
    case FASTATTN_DTYPE_UINT32:
      return visit(uint32_t{});
    case FASTATTN_DTYPE_UINT64:
      return visit(uint64_t{});
    default:
      return visit(uint8_t{});
  }
}

// The value of type To that is nearest.
template <class To, class From>
FASTATTN_PORTABLE To saturate(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_signed_v<From>) {
    if (value < static_cast<int64_t>(Limits::min())) return Limits::min();
    if (value < 0) return static_cast<To>(value);
  }
  return static_cast<To>(std::min<uint64_t>(value, Limits::max()));
}

// Elements pass through int64_t. What that cuts off a UINT64, only another UINT64 could hold, so a
// copy between two of those takes both for INT64.
FASTATTN_PORTABLE fastattn_dtype copied_as(fastattn_dtype dtype, fastattn_dtype other) {
  return dtype == FASTATTN_DTYPE_UINT64 && other == dtype ? FASTATTN_DTYPE_INT64 : dtype;
}

}  // namespace fastattn
