// The tuned backward kernels' scratch: what a first pass computes for each query, and the fp32
// sums of dq, to which every tile of keys adds.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>

#include "attention/cuda/common/bias_sums.h"
#include "attention/problem.h"
#include "attention/row_norm.h"
#include "core/portable.h"
#include "core/workspace.h"

namespace fastattn::attention {

// Stands in for the lse of a large row, which has a RowNorm. No other lse becomes -0.
inline constexpr int32_t kLargeRowMark = std::numeric_limits<int32_t>::min();

// As the tuned kernels use it, for weights of 2^gain times their size. A query that sees nothing
// has +inf.
FASTATTN_PORTABLE float base_2_lse(float lse, fastattn_dtype dtype, int gain) {
  if (is_large(lse, dtype)) return std::bit_cast<float>(kLargeRowMark);
  return lse == kMinusInfinity ? -lse
                               : fmaf(lse, std::numbers::log2e_v<float>, static_cast<float>(-gain));
}

// In a long row P and dS fall below fp16's normal numbers, so the kernels hold them 2^gain times
// too large. The gain is the most at which no dS of the key head can overflow.
struct alignas(16) GradientBound {
  static constexpr int kLongRow = 1 << 14;  // keys

  float dout, value, dlse;  // |dP - delta| <= dout * value + dlse

  [[nodiscard]] FASTATTN_PORTABLE int gain() const {
    const auto exponent =
        static_cast<int>(std::bit_cast<uint32_t>(dout * value + dlse) >> 23) - 127;
    return std::max(std::min(14 - exponent, 15), 0);
  }
};

struct GradientBuffers {
  static constexpr int kSlab = 32;  // features
  static constexpr int kLargeFlags = 512;

  float* lse;    // [H][rows], from base_2_lse()
  float* delta;  // [H][rows]: dot(dout, out) - dlse
  // [H][rows]. The tuned kernels have it only for large rows, with `rest` in the scores' unit and
  // less the gain.
  RowNorm* norms;
  uint8_t* large;         // [kLargeFlags]: all 0 unless the call has a large row
  GradientBound* bounds;  // [B][Hkv], if the call may have long rows in fp16
  float* dq;              // [H][slabs][rows][kSlab], unscaled, each row permuted by position()
  // Deterministic calls only: [H][semaphore_rows][2], for 16 queries and half the features.
  int32_t* semaphores;
  int64_t rows, batch_rows, semaphore_rows;
  int32_t slabs;
  int32_t direct_keys;  // with at most this many keys, one block computes and rounds all of dq
  int32_t group;        // the call's query heads for each key head
  int32_t parts;        // that the main kernel splits those into: see BackwardScratch
  BiasSums bias_sums;

  // What the general kernels need too.
  static GradientBuffers by_query(const BackwardProblem& p, WorkspaceCutter& cutter) {
    GradientBuffers buffers{};
    buffers.rows = p.queries.total_rows(p.batch);
    buffers.batch_rows = p.queries.ragged ? 0 : p.queries.extent;
    buffers.delta = cutter.take<float>(buffers.rows * p.heads);
    buffers.norms = cutter.take<RowNorm>(buffers.rows * p.heads);
    buffers.group = p.group;
    buffers.parts = 1;
    buffers.bias_sums = take_bias_sums(p, cutter);
    return buffers;
  }

  // The first query head of a key head of the main kernel. Parts may differ by one head.
  [[nodiscard]] FASTATTN_PORTABLE int first_head(int key_head) const {
    return parts == 1 ? key_head * group
                      : static_cast<int>(static_cast<uint32_t>(key_head * group) / parts);
  }

  // `head` is the query's.
  [[nodiscard]] FASTATTN_PORTABLE int gain(const ForwardProblem& p, const Sequence& sequence,
                                           int head) const {
    if (bounds == nullptr || sequence.k_length <= GradientBound::kLongRow) return 0;
    return bounds[(sequence.batch * p.heads + head) / group].gain();
  }
  // The factor that takes the gain out of a result.
  [[nodiscard]] FASTATTN_PORTABLE float without_gain(const ForwardProblem& p,
                                                     const Sequence& sequence, int head) const {
    return std::bit_cast<float>((127 - gain(p, sequence, head)) << 23);
  }

  [[nodiscard]] FASTATTN_PORTABLE int64_t row(const Sequence& sequence, int query) const {
    return sequence.batch * batch_rows + sequence.q_start + query;
  }
  [[nodiscard]] FASTATTN_PORTABLE int64_t index(const Sequence& sequence, int head,
                                                int query) const {
    return head * rows + row(sequence, query);
  }
  // No card holds 2^32 rows of a slab.
  [[nodiscard]] FASTATTN_PORTABLE uint32_t dq_index(int head, int slab, uint32_t row) const {
    return (head * slabs + slab) * static_cast<uint32_t>(rows) + row;
  }
  [[nodiscard]] FASTATTN_PORTABLE float* dq_row(int head, int slab, uint32_t row) const {
    return dq + uint64_t{dq_index(head, slab, row)} * kSlab;
  }
  [[nodiscard]] FASTATTN_PORTABLE float* dq_row(const Sequence& sequence, int head, int slab,
                                                int query) const {
    return dq_row(head, slab, static_cast<uint32_t>(row(sequence, query)));
  }
  [[nodiscard]] FASTATTN_PORTABLE int32_t* semaphore(const Sequence& sequence, int head,
                                                     int query) const {
    return semaphores + 2 * (head * semaphore_rows + (row(sequence, query) >> 4) + sequence.batch);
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
