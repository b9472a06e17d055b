// Checked calls of the delta rule. Absent tensors have null data.
#pragma once

#include "recurrence/problem.h"

namespace fastattn::recurrence {

inline constexpr int kMaxDeltaSize = 256;     // of K and V
inline constexpr float kNormEpsilon = 1e-6F;  // under the root

enum class Decay : uint8_t { kNone, kPerHead, kPerChannel };

struct DeltaProblem {
  fastattn_dtype dtype, decay_dtype, beta_dtype;
  Decay decay;
  bool normalize;
  float scale;
  Batch batch;
  int32_t key_heads, heads;      // H and Hv, both positive
  int32_t key_size, value_size;  // K and V, both positive
  Rows q, k, v;
  Rows log_decay, beta;  // one value for each head has a feature stride of 0
  Rows y;
  States in, out;  // with slots, both the pool

  // The value heads that share q and k.
  [[nodiscard]] FASTATTN_PORTABLE int32_t group() const { return heads / key_heads; }

  // The values of log_decay for one token and head.
  [[nodiscard]] FASTATTN_PORTABLE int32_t decay_size() const {
    if (decay == Decay::kNone) return 0;
    return decay == Decay::kPerHead ? 1 : key_size;
  }

  // The batch and its decays alone, for the code that judges WKV's.
  [[nodiscard]] Problem decays() const {
    Problem result{};
    result.batch = batch;
    result.heads = heads;
    result.size = decay_size();
    result.decay_dtype = decay_dtype;
    result.log_decay = log_decay;
    return result;
  }
};

// y and out are absent. A sequence of length 0, faulty or not, passes dout on to din.
struct DeltaBackwardProblem : DeltaProblem {
  Rows dy, dq, dk, dv, dlog_decay, dbeta;
  States dout, din;  // the gradients of the state after and before
};

}  // namespace fastattn::recurrence
