// Where the sequences of a padded or ragged batch lie. Every backend takes its verdict on bad
// offsets and lengths from here.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/fault.h"
#include "core/portable.h"

namespace fastattn {

// The token axis of a batch.
struct SequenceAxis {
  const int32_t* table;  // ragged: offsets [B + 1]; padded: lengths [B], or null if all are full
  int64_t table_stride;
  bool ragged;
  int32_t extent;      // rows of the axis: the whole batch's if ragged, else one sequence's
  int32_t max_length;  // at most `extent`
  const char* table_name;
  const char* max_length_name;  // the argument that sets max_length

  [[nodiscard]] FASTATTN_PORTABLE int32_t entry(int64_t index) const {
    return table[index * table_stride];
  }
  // Rows of the whole batch.
  [[nodiscard]] FASTATTN_PORTABLE int64_t total_rows(int32_t batch) const {
    return ragged ? extent : int64_t{batch} * extent;
  }
};

// A sequence owns rows [start, start + rows) of the axis, and the first `length` are its tokens.
// Even with bad offsets, these ranges are in bounds, in order and without gaps.
struct Placement {
  int32_t start, rows, length;
  Fault fault;
};

// Places sequence `index`. For a ragged axis, `highest` is the largest of 0 and offsets[0..index].
FASTATTN_PORTABLE Placement place(const SequenceAxis& axis, int32_t index, int32_t highest) {
  const auto fault = [&](Rule rule, int64_t at, int32_t limit) {
    return Fault{rule, axis.table_name, at, axis.entry(at), limit};
  };
  const auto outside = [&](int32_t value) { return value < 0 || value > axis.extent; };

  Placement result{0, axis.extent, axis.extent, {}};
  if (axis.ragged) {
    const int32_t begin = axis.entry(index), end = axis.entry(index + 1);
    result.start = std::min(highest, axis.extent);
    result.rows = result.length = std::min(std::max(highest, end), axis.extent) - result.start;
    if (outside(begin) || outside(end)) {
      result.fault = fault(Rule::kOutOfRange, outside(begin) ? index : index + 1, axis.extent);
    } else if (begin < highest || end < begin) {
      result.fault = fault(Rule::kDecreases, begin < highest ? index : index + 1, highest);
    }
  } else if (axis.table != nullptr) {
    result.length = axis.entry(index);
    if (outside(result.length)) result.fault = fault(Rule::kOutOfRange, index, axis.extent);
  }
  if (result.fault.rule == Rule::kNone && result.length > axis.max_length) {
    result.fault = {Rule::kTooLong, axis.max_length_name, index, result.length, axis.max_length};
  }
  if (result.fault.rule != Rule::kNone) result.length = 0;
  return result;
}

}  // namespace fastattn
