// A checked softmax call, as every kernel sees it.
#pragma once

#include <fastattn/core.h>

#include <cstdint>

#include "core/sequences.h"
#include "shared/dropout.h"

namespace fastattn::softmax {

inline constexpr int kMaxAxes = FASTATTN_MAX_RANK - 1;

// A tensor of rows. Strides are in elements, and 0 where it broadcasts.
struct RowTensor {
  void* data;                 // null if absent
  int64_t step;               // within a row; ragged: within the flat buffer, or from key to key
  int64_t strides[kMaxAxes];  // dense: along RowSpace::extents
};

// Where the rows are. Dropout decides an element by its flat index (see flat_counter): dense,
// row * length + key; ragged, its place in the buffer.
struct RowSpace {
  bool ragged;
  BatchLayout batch;  // ragged
  // Dense: the leading axes, outermost first, merged where every tensor allows. There is at least
  // one, and under a causal mask the last is the queries'.
  int32_t axes;
  int64_t extents[kMaxAxes];
  int64_t rows;  // 0 if the tensors are empty
  int32_t length;
};

struct CommonProblem {
  fastattn_dtype dtype;
  RowSpace space;
  float scale;
  Dropout dropout;
  RowTensor probabilities;
  RowTensor kept;  // bytes, optional
};

struct ForwardProblem : CommonProblem {
  RowTensor x, out;
  RowTensor mask, bias;  // ragged: indexed by the key's row in the whole batch
  fastattn_dtype bias_dtype;
  bool causal;
};

struct BackwardProblem : CommonProblem {
  RowTensor dout, dx;
};

}  // namespace fastattn::softmax
