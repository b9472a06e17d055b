// The tuned backward kernels' scratch: what a first pass computes for each query, and the fp32
// sums of dq, to which every tile of keys adds.
#pragma once

#include <cstdint>
#include <limits>
#include <numbers>

#include "core/portable.h"
#include "core/workspace.h"
#include "kernels/attention/problem.h"

namespace fastattn::attention {

// As the tuned kernels use it: +inf for a query that sees nothing.
FASTATTN_PORTABLE float base_2_lse(float lse) {
  return lse <= kHiddenBias ? std::numeric_limits<float>::infinity()
                            : lse * std::numbers::log2e_v<float>;
}

struct GradientBuffers {
  static constexpr int kSlab = 32;  // features

  float* lse;    // [H][rows], from base_2_lse()
  float* delta;  // [H][rows]: dot(dout, out) - dlse
  float* dq;     // [H][slabs][rows][kSlab], unscaled, each row permuted by position()
  int32_t*
      turns;  // deterministic calls only: [H][turn_rows][2], for 16 queries and half the features
  int64_t rows, batch_rows, turn_rows;
  int32_t slabs;
  int32_t direct_keys;  // with at most this many keys, one block computes and rounds all of dq

  static GradientBuffers with_delta_only(const BackwardProblem& p, WorkspaceCutter& cutter) {
    GradientBuffers buffers{};
    buffers.rows = p.queries.total_rows(p.batch);
    buffers.batch_rows = p.queries.ragged ? 0 : p.queries.extent;
    buffers.delta = cutter.take<float>(buffers.rows * p.heads);
    return buffers;
  }

  [[nodiscard]] FASTATTN_PORTABLE int64_t row(const Sequence& sequence, int query) const {
    return sequence.batch * batch_rows + sequence.q_start + query;
  }
  [[nodiscard]] FASTATTN_PORTABLE int64_t index(const Sequence& sequence, int head,
                                                int query) const {
    return head * rows + row(sequence, query);
  }
  [[nodiscard]] FASTATTN_PORTABLE float* dq_row(const Sequence& sequence, int head, int slab,
                                                int query) const {
    return dq + ((int64_t{head} * slabs + slab) * rows + row(sequence, query)) * kSlab;
  }
  [[nodiscard]] FASTATTN_PORTABLE int32_t* turn(const Sequence& sequence, int head,
                                                int query) const {
    return turns + 2 * (head * turn_rows + (row(sequence, query) >> 4) + sequence.batch);
  }
  // Where a feature lies in its slab's row. This lets a fragment pass through shared memory
  // without bank conflicts.
  static FASTATTN_PORTABLE uint32_t position(uint32_t query, uint32_t feature) {
    return feature % kSlab ^ query % 4 * 8;
  }
  [[nodiscard]] FASTATTN_PORTABLE bool is_direct(const Sequence& sequence) const {
    return sequence.k_length <= direct_keys;
  }
  [[nodiscard]] bool are_all_direct(const BackwardProblem& p) const {
    return p.keys.max_length <= direct_keys;
  }
};

}  // namespace fastattn::attention
