// Checked transducer calls, as every kernel sees them. Strides are in elements, and absent tensors
// have null data.
#pragma once

#include <fastattn/transducer.h>

#include <cstdint>

#include "core/views.h"
#include "shared/dropout.h"
#include "transducer/utterances.h"

namespace fastattn::transducer {

// A padded tensor has the first three strides, and a packed one node_stride.
struct NodeTensor {
  void* data;
  bool packed;
  int32_t rows;  // N, or B * T * G
  int64_t batch_stride, frame_stride, row_stride, node_stride, step;

  // Of the first element of node (b, t, u), whose packed row is `node`.
  [[nodiscard]] FASTATTN_PORTABLE int64_t offset(int b, int t, int u, int node) const {
    return packed ? node * node_stride : b * batch_stride + t * frame_stride + u * row_stride;
  }
};

// What turns f and g into h. Their Rows have no head axis.
struct Joint {
  Rows f, g;
  int32_t features;
  fastattn_activation activation;
  Dropout dropout;
};

// One Philox call decides 8 features of two neighbouring frames: frame t's are words 2 (t % 2) and
// the next, in byte order.
FASTATTN_PORTABLE PhiloxBlock joint_counter(int b, int t, int u, int feature) {
  return {{static_cast<uint32_t>(feature) / 8, static_cast<uint32_t>(u),
           static_cast<uint32_t>(t) / 2, static_cast<uint32_t>(b) | 0x80000000}};
}

struct JointForwardProblem {
  fastattn_dtype dtype;
  Utterances batch;
  Joint joint;
  NodeTensor out, mask;
  double fill;
};

struct JointBackwardProblem {
  fastattn_dtype dtype;
  Utterances batch;
  Joint joint;
  NodeTensor dout, mask;
  Rows df, dg;
};

// What forward saves for each node, by packed row.
struct alignas(16) NodeRecord {
  // First the log-probabilities of leaving by the blank and by the label, and once the lattice is
  // done the posteriors K and E, before FastEmit.
  float blank, emit;
  // softmax(z)[v] = exp(z[v] - peak) / total, which only a GPU keeps. One float could not hold
  // peak + log(total) when the logits are large. Where they are all -inf, the peak is +inf.
  float peak = 0, total = 1;
};

// TDT's. RNN-T has none: its only arcs are a blank of one frame and a label of none.
struct Durations {
  static constexpr int kMost = FASTATTN_MAX_DURATIONS, kLongest = 16;
  int32_t count;
  float sigma;
  int8_t frames[kMost];
};

// What every loss has, in both directions.
struct Loss {
  int32_t classes, blank;  // of the tokens
  Durations durations;
  Strided<float> costs;  // forward
  NodeRecord* saved;     // [batch.capacity]; forward may lack it, and then the next too
  // [batch.capacity][D]: first the durations' scores, and once the lattice is done the cost's
  // gradient in them.
  float* saved_durations;
  Strided<const float> dcosts;  // backward, optional
  float emit_scale;             // 1 + fastemit
  float clamp;                  // +inf if off
  float negligible;             // fused backward: the largest posterior that it leaves out

  // Of a node's logits.
  [[nodiscard]] FASTATTN_PORTABLE int32_t width() const { return classes + durations.count; }
  [[nodiscard]] FASTATTN_PORTABLE float* durations_of(int32_t node) const {
    return saved_durations + int64_t{node} * durations.count;
  }
  // No element of a node's gradient exceeds its posterior. One that is NaN matters.
  [[nodiscard]] FASTATTN_PORTABLE bool matters(int32_t node) const {
    return !(saved[node].blank + emit_scale * saved[node].emit <= negligible);
  }
};

struct LossProblem {
  fastattn_dtype dtype;
  Utterances batch;
  Loss loss;
  bool log_probabilities;
  NodeTensor logits;
  NodeTensor dlogits;  // backward
  // Only in the GPU's fused loss: [V + D], contiguous. It is added in fp32, since in 16 bits a
  // large one would leave nothing of the logits.
  const void* bias = nullptr;
};

struct FusedProblem {
  fastattn_dtype dtype;
  Utterances batch;
  Joint joint;
  Loss loss;
  StridedMatrix weight;  // [V + D, H]
  StridedMatrix bias;    // [V + D, 1]
  Rows df, dg;           // backward, as is the rest
  StridedMatrix dweight, dbias;
  int32_t multiprocessors;  // of the GPU
};

}  // namespace fastattn::transducer
