// Checked calls of the short convolution. Absent tensors have null data.
#pragma once

#include "recurrence/problem.h"

namespace fastattn::recurrence {

inline constexpr int kMaxTaps = 8;

// The streams have one head, whose features are the channels. In a state the batch is the row and
// the token is the age, oldest first.
struct ConvProblem {
  fastattn_dtype dtype;
  bool silu;
  Batch batch;
  int32_t channels, taps;  // C and W
  Rows x, y;
  StridedMatrix weight, bias;  // [C, W] and [C, 1]
  Rows in, out;                // with slots, both the pool

  // The batch alone, for the code that judges WKV's.
  [[nodiscard]] Problem sequences() const {
    Problem result{};
    result.batch = batch;
    result.heads = 1;
    return result;
  }
};

// y and out are absent. A sequence of length 0, faulty or not, passes dout on to din.
struct ConvBackwardProblem : ConvProblem {
  Rows dy, dx;
  StridedMatrix dweight, dbias;
  Rows dout, din;  // the gradients of the state after and before
};

}  // namespace fastattn::recurrence
