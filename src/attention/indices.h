// Slots or positions: integers of either width, which only a running kernel can check.
#pragma once

#include <cstdint>

#include "core/fault.h"
#include "core/operands.h"
#include "core/portable.h"

namespace fastattn::attention {

// One for each token: [T], or [B, S].
struct Indices {
  const void* data;  // null if absent
  int64_t batch_stride, token_stride;
  bool wide;      // int64, else int32
  bool batched;   // [B, S]
  int64_t count;  // a valid one lies below this
  const char* name;

  [[nodiscard]] FASTATTN_PORTABLE int64_t at(int batch, int token) const {
    const int64_t offset = batch * batch_stride + token * token_stride;
    return wide ? static_cast<const int64_t*>(data)[offset]
                : static_cast<const int32_t*>(data)[offset];
  }
  FASTATTN_PORTABLE int64_t operator[](int token) const { return at(0, token); }

  [[nodiscard]] FASTATTN_PORTABLE bool allows(int64_t value) const {
    return value >= 0 && value < count;
  }
  [[nodiscard]] FASTATTN_PORTABLE Fault fault(int batch, int token) const {
    if (!batched) return {Rule::kOutOfRange, name, token, at(0, token), count - 1};
    const int row = batch_stride != 0 ? batch : 0;
    return {Rule::kOutOfRange, name, row, at(row, token), count - 1, token};
  }
};

// The tensor may be absent. Its shape has been checked.
inline Indices check_indices(const Operand& tensor, int64_t count) {
  tensor.require_dtype({FASTATTN_DTYPE_INT32, FASTATTN_DTYPE_INT64});
  const bool batched = tensor.rank() == 2;
  return {.data = tensor.data(),
          .batch_stride = batched ? tensor.stride(0) : 0,
          .token_stride = tensor.stride(batched ? 1 : 0),
          .wide = tensor.tensor().dtype == FASTATTN_DTYPE_INT64,
          .batched = batched,
          .count = count,
          .name = tensor.name()};
}

}  // namespace fastattn::attention
