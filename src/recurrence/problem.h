// Checked calls of WKV-6 and WKV-7, whose heads each keep a matrix. Absent tensors have null data.
#pragma once

#include <fastattn/core.h>

#include <cstdint>

#include "core/sequences.h"
#include "core/views.h"

namespace fastattn::recurrence {

inline constexpr int kMaxHeadSize = 128;

// A sequence owns rows [start, start + rows) of the token axis, and the first `length` are tokens.
struct Member {
  int32_t start, rows;
  int32_t length;     // 0 if faulty or without a slot
  int32_t state_row;  // -1: touch no state
  Fault fault;

  [[nodiscard]] FASTATTN_PORTABLE bool faulty() const { return fault.rule != Rule::kNone; }
};

// What only a search can tell about a sequence.
struct Flaws {
  bool shares_slot = false;
  bool grows = false;  // a log_decay is positive; the backend adds where to the fault
};

// Every backend takes its verdict on offsets, lengths, slots and decays from here.
struct Batch {
  int32_t count;
  SequenceAxis axis;
  Strided<const int32_t> slots = {};
  int32_t pool_rows = 0;
  const char *slots_name = nullptr, *decay_name = nullptr;

  [[nodiscard]] FASTATTN_PORTABLE int64_t total_rows() const { return axis.total_rows(count); }

  // `highest` is as for place().
  [[nodiscard]] FASTATTN_PORTABLE Member member(int32_t index, int32_t highest, Flaws flaws) const {
    const auto [start, rows, length, fault] = place(axis, index, highest);
    const int32_t row = slots.data != nullptr ? slots[index] : index;
    if (slots.data != nullptr && row >= pool_rows)
      return {start, rows, 0, -1, {Rule::kOutOfRange, slots_name, index, row, pool_rows - 1}};
    if (flaws.shares_slot) return {start, rows, 0, -1, {Rule::kSharedSlot, slots_name, index, row}};
    if (flaws.grows && row >= 0 && length > 0)
      return {start, rows, 0, row, {Rule::kPositiveDecay, decay_name, index}};
    return {start, rows, row < 0 ? 0 : length, row < 0 ? -1 : row, fault};
  }
};

// Completes a fault with the sequence's first positive log_decay, by head, token and channel.
FASTATTN_PORTABLE void locate_decay(Fault& fault, int32_t head, int32_t token, float value) {
  fault.limit = head;
  fault.column = token;
  fault.value = __builtin_bit_cast(int32_t, value);
}

// FLOAT32 [rows, H, value, key].
struct States {
  float* data;
  int64_t row_stride, head_stride, value_stride, key_stride;

  [[nodiscard]] FASTATTN_PORTABLE StridedMatrix of(int row, int head) const {
    return {data, FASTATTN_DTYPE_FLOAT32, row * row_stride + head * head_stride, value_stride,
            key_stride};
  }
};

struct Problem {
  int32_t version;  // 6 or 7
  fastattn_dtype dtype, decay_dtype;
  Batch batch;
  int32_t heads, size;
  Rows r, k, v;
  Rows log_decay;   // WKV-5's has batch and token strides of 0
  Rows a, b;        // WKV-7
  StridedMatrix u;  // WKV-6: [H, N]
  Rows y;
  States in, out;  // with slots, both the pool
};

// y and out are absent. A sequence of length 0, faulty or not, passes dout on to din.
struct BackwardProblem : Problem {
  Rows dy, dr, dk, dv, da, db;
  Rows dlog_decay;                  // absent for WKV-5
  StridedMatrix du, dshared_decay;  // [H, N] sums; the second is WKV-5's dlog_decay
  States dout, din;                 // the gradients of the state after and before
};

}  // namespace fastattn::recurrence
