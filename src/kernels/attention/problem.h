// A checked attention call, as every kernel sees it.
#pragma once

#include <fastattn/core.h>

#include <algorithm>
#include <cstdint>

#include "core/dropout.h"
#include "core/portable.h"
#include "core/sequences.h"

namespace fastattn::attention {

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

// One sequence without a fault.
struct Sequence {
  int32_t batch;
  int32_t q_start, q_length;
  int32_t k_start, k_length;
};

struct Range {
  int32_t begin, end;  // empty if begin >= end
};

// The causal mask and the window together: a band around the diagonal.
struct Band {
  static constexpr int32_t kUnbounded = 1 << 30;  // beyond any position, yet safe to add to one
  int32_t left, right;
  bool from_start;

  [[nodiscard]] FASTATTN_PORTABLE bool bounded() const {
    return left != kUnbounded || right != kUnbounded;
  }
  [[nodiscard]] FASTATTN_PORTABLE int32_t shift(const Sequence& sequence) const {
    return from_start ? 0 : sequence.k_length - sequence.q_length;
  }
  // The keys that any query from `first` to `last` sees. With the two swapped: that all see.
  [[nodiscard]] FASTATTN_PORTABLE Range keys(const Sequence& sequence, int first, int last) const {
    const int32_t d = shift(sequence);
    return {std::max(first + d - left, 0), std::min(last + d + right + 1, sequence.k_length)};
  }
  // The queries that see any key from `first` to `last`. With the two swapped: that see all.
  [[nodiscard]] FASTATTN_PORTABLE Range queries(const Sequence& sequence, int first,
                                                int last) const {
    const int32_t d = shift(sequence);
    return {std::max(first - d - right, 0), std::min(last - d + left + 1, sequence.q_length)};
  }
};

inline constexpr int kMaxHeadDim = 256;
inline constexpr float kHiddenBias = -1e30F;  // a bias at or below this hides its key

struct ForwardProblem {
  fastattn_dtype dtype;
  int32_t batch, heads, kv_heads, head_dim;
  int32_t group;  // query heads per key head
  SequenceAxis queries, keys;
  Rows q, k, v, out;
  Rows lse;       // float, optional in forward
  Rows key_mask;  // bytes, optional
  ScoreTensor bias;
  float scale, softcap;
  Band band;
  Dropout dropout;
};

struct BackwardProblem : ForwardProblem {
  Rows dout, dq, dk, dv;
};

struct DropoutMaskProblem {
  int64_t batch, heads, queries, keys;
  ScoreTensor mask;  // bytes
  Dropout dropout;
};

}  // namespace fastattn::attention
