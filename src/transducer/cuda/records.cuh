// Making a node's record from its logits, and its logits' gradient from the record.
#pragma once

#include "cuda/ptx/numeric.cuh"
#include "transducer/cuda/nodes.h"

namespace fastattn::transducer {

// -1 in the last predictor row.
__device__ inline int label_of(const Utterances& batch, const NodeTable& table, const Node& node) {
  return node.u + 1 < table.entries[node.b].rows ? batch.label(node.b, node.u) : -1;
}

// The subtraction comes first: the rounding of value * log2(e) would swamp a large logit's weight.
__device__ __forceinline__ float weight_below(float peak, float value) {
  return cuda::fast_exp2((value - peak) * cuda::kLog2E);
}

// The logits' log-sum-exp is peak + log(total), and `total` is 0 if they are all -inf.
__device__ inline NodeRecord make_record(float peak, float total, float blank, float emit,
                                         int label) {
  using cuda::kInfinity;
  if (total == 0) return {-kInfinity, -kInfinity, kInfinity};
  const float rest = logf(total);
  blank = blank - peak - rest;
  emit = label >= 0 ? emit - peak - rest : -kInfinity;
  // A NaN or +inf in either must reach the cost, also where no path takes that way out.
  const bool sound = blank < kInfinity && emit < kInfinity;
  return {sound ? blank : nanf(""), sound ? emit : nanf(""), peak, total};
}

// dz[v] = clip(spread * exp(z[v] - peak) - [v = blank] * blank - [v = label] * emit), with the
// incoming gradient already in every term. The default gives zeros.
struct alignas(16) NodeGradient {
  float peak = cuda::kInfinity;
  float spread = 0, blank = 0, emit = 0, limit = 0;
  int label = -1;
  int node = -1;  // its packed row
  float weight = 0;

  static __device__ __forceinline__ NodeGradient of(const Loss& loss, const Utterances& batch,
                                                    const NodeTable& table, const Node& node) {
    if (node.state != Node::kLive) return {};
    const NodeRecord record = loss.saved[node.index];
    const float weight = loss.dcosts.data != nullptr ? loss.dcosts[node.b] : 1.0F;
    const float blank = weight * record.blank, emit = weight * loss.emit_scale * record.emit;
    return {record.peak,
            (blank + emit) * cuda::fast_reciprocal(record.total),
            blank,
            emit,
            loss.clamp * fabsf(weight),
            label_of(batch, table, node),
            node.index,
            weight};
  }
  // Of the logit of duration j, before clipping.
  [[nodiscard]] __device__ __forceinline__ float of_duration(const Loss& loss, int j) const {
    return node >= 0 ? weight * loss.durations_of(node)[j] : 0.0F;
  }
  // A NaN passes, and a NaN limit clips nothing.
  [[nodiscard]] __device__ __forceinline__ float clip(float value) const {
    return fabsf(value) > limit ? copysignf(limit, value) : value;
  }
};

}  // namespace fastattn::transducer
