// Checked tensors as kernels see them.
#pragma once

#include <fastattn/core.h>

#include <cstdint>

#include "core/portable.h"

namespace fastattn {

// A tensor indexed by [batch, token, head, feature]. Strides are in elements, and are 0 for an
// axis that is missing or has extent 1. In a ragged batch the token counts from the tensor's start.
struct Rows {
  void* data;  // null if absent
  int64_t batch_stride, token_stride, head_stride, feature_stride;

  [[nodiscard]] FASTATTN_PORTABLE int64_t offset(int batch, int token, int head) const {
    return batch * batch_stride + token * token_stride + head * head_stride;
  }
  template <class T>
  [[nodiscard]] FASTATTN_PORTABLE T* row(int batch, int token, int head) const {
    return static_cast<T*>(data) + offset(batch, token, head);
  }
};

FASTATTN_PORTABLE constexpr bool is_16_bit_float(fastattn_dtype dtype) {
  return dtype == FASTATTN_DTYPE_FLOAT16 || dtype == FASTATTN_DTYPE_BFLOAT16;
}

// Whether rows of a 16-bit type can be accessed 16 bytes at a time.
FASTATTN_PORTABLE bool has_aligned_rows(const Rows& rows) {
  return rows.feature_stride == 1 && reinterpret_cast<uintptr_t>(rows.data) % 16 == 0 &&
         (rows.batch_stride | rows.token_stride | rows.head_stride) % 8 == 0;
}

// A tensor indexed by [batch, head, query, key], with positions counted within the sequence.
struct ScoreTensor {
  void* data;  // null if absent
  fastattn_dtype dtype;
  int64_t batch_stride, head_stride, query_stride, key_stride;

  [[nodiscard]] FASTATTN_PORTABLE int64_t offset(int batch, int head, int query, int key) const {
    return batch * batch_stride + head * head_stride + query * query_stride + key * key_stride;
  }
};

template <class T>
struct Strided {
  T* data;  // null if absent
  int64_t stride;

  FASTATTN_PORTABLE T& operator[](int64_t index) const { return data[index * stride]; }
};

// A matrix of a type that is known at run time. The offset and the strides are in elements.
struct StridedMatrix {
  void* data;  // null if absent
  fastattn_dtype dtype;
  int64_t offset, row_stride, column_stride;

  [[nodiscard]] FASTATTN_PORTABLE StridedMatrix from(int64_t row, int64_t column) const {
    return {data, dtype, offset + row * row_stride + column * column_stride, row_stride,
            column_stride};
  }
  [[nodiscard]] FASTATTN_PORTABLE StridedMatrix transposed() const {
    return {data, dtype, offset, column_stride, row_stride};
  }
};

}  // namespace fastattn
