// Where a batch's nodes lie. Every backend takes its verdict on bad lengths and labels from here.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/fault.h"
#include "core/portable.h"
#include "core/views.h"

namespace fastattn::transducer {

struct Lengths {
  Strided<const int32_t> values;
  int32_t limit;
  const char* name;

  [[nodiscard]] FASTATTN_PORTABLE int32_t clamped(int b) const {
    return std::min(std::max(values[b], 0), limit);
  }
  [[nodiscard]] FASTATTN_PORTABLE Fault fault(int b) const {
    return values[b] == clamped(b) ? Fault{} : Fault{Rule::kOutOfRange, name, b, values[b], limit};
  }
};

// Packed rows [first, first + nodes) are the utterance's. A faulty one keeps rows too, by its
// clamped lengths and as far as they fit; for any other, nodes = frames * rows.
struct alignas(16) Utterance {
  int32_t first, nodes;
  int32_t frames, rows;  // T_b and G_b; both 0 if faulty
  bool faulty;
};

struct Utterances {
  int32_t count;
  int32_t frames, rows;  // the extents T and G; a packed loss has no T, and takes N
  Lengths frame_lengths, row_lengths;
  int32_t extra_row;  // G_b - row_lengths[b]: 1 where those count labels
  int32_t capacity;   // the most nodes that the call may have
  const char* capacity_name;

  const int32_t* labels;  // null for the joint
  const char* labels_name;
  int64_t label_batch_stride, label_stride;
  int32_t classes;

  [[nodiscard]] FASTATTN_PORTABLE int32_t label(int b, int u) const {
    return labels[b * label_batch_stride + u * label_stride];
  }
  [[nodiscard]] FASTATTN_PORTABLE int32_t label_count(int b) const {
    return labels != nullptr ? row_lengths.clamped(b) : 0;
  }
  [[nodiscard]] FASTATTN_PORTABLE bool is_class(int32_t value) const {
    return value >= 0 && value < classes;
  }

  // What utterance b asks for, cut to just over the capacity so that sums cannot overflow.
  [[nodiscard]] FASTATTN_PORTABLE int64_t node_count(int b) const {
    const int64_t nodes = int64_t{frame_lengths.clamped(b)} * (row_lengths.clamped(b) + extra_row);
    return std::min(nodes, int64_t{capacity} + 1);
  }

  // `before` is the sum of the earlier node counts, and `bad_label` the position of the first label
  // that is no class, or -1.
  [[nodiscard]] FASTATTN_PORTABLE Fault fault(int b, int64_t before, int bad_label) const {
    if (const Fault own = frame_lengths.fault(b); own.rule != Rule::kNone) return own;
    if (const Fault own = row_lengths.fault(b); own.rule != Rule::kNone) return own;
    if (bad_label >= 0)
      return {Rule::kOutOfRange, labels_name, b, label(b, bad_label), classes - 1, bad_label};
    if (node_count(b) > 0 && before + node_count(b) > capacity) {
      return {Rule::kNodesOverflow, capacity_name, b, 0, capacity};
    }
    return {};
  }

  [[nodiscard]] FASTATTN_PORTABLE Utterance place(int b, int64_t before, bool faulty) const {
    const auto cut = [&](int64_t row) {
      return static_cast<int32_t>(std::min<int64_t>(row, capacity));
    };
    return {cut(before), cut(before + node_count(b)) - cut(before),
            faulty ? 0 : frame_lengths.clamped(b), faulty ? 0 : row_lengths.clamped(b) + extra_row,
            faulty};
  }
};

}  // namespace fastattn::transducer
