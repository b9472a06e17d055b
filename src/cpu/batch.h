// A call's sequences, and the parts of its outputs that no sequence computes.
#pragma once

#include <algorithm>
#include <vector>

#include "core/sequences.h"
#include "core/views.h"
#include "cpu/tile.h"

namespace fastattn::cpu {

struct BatchSequence : Sequence {
  int64_t score_start;  // in the flat scores, if the call has them
};

// Rows of a token axis that are padding, lie outside every sequence, or belong to a faulty one.
struct Gap {
  int32_t batch, start, rows;
  bool faulty;
};

// Flat scores that lie past the last sequence or belong to a faulty one.
struct ScoreGap {
  int64_t start;
  int32_t elements;
  bool faulty;
};

struct Batch {
  std::vector<BatchSequence> sequences;  // those with a token and no fault, most scores first
  std::vector<Gap> query_gaps, key_gaps;
  std::vector<ScoreGap> score_gaps;
  Fault fault;  // the first
};

// Reads the offsets or lengths, once.
Batch place_batch(const BatchLayout& layout);

// Numbers the tasks of all of a batch's sequences, for one parallel loop.
class BatchTasks {
 public:
  struct Task {
    const BatchSequence& sequence;
    int64_t index;  // within the sequence
  };

  // count(sequence) is the number of a sequence's tasks, which may be 0.
  template <class Count>
  BatchTasks(const Batch& batch, const Count& count) : sequences_(batch.sequences) {
    for (const BatchSequence& sequence : sequences_) starts_.push_back(size() + count(sequence));
  }

  [[nodiscard]] int64_t size() const { return starts_.back(); }
  Task operator[](int64_t index) const {
    const auto position = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
    return {sequences_[position], index - starts_[position]};
  }

 private:
  const std::vector<BatchSequence>& sequences_;
  std::vector<int64_t> starts_{0};
};

// One head's [token][feature], from `token` on.
inline Matrix matrix_of(const Rows& rows, fastattn_dtype dtype, int batch, int token, int head) {
  return {rows.data, dtype, rows.offset(batch, token, head), rows.token_stride,
          rows.feature_stride};
}

struct Output {
  Rows rows;
  fastattn_dtype dtype;
  int heads, features;
  float blank;                            // the value of a gap without a fault
  Strided<const float> head_blanks = {};  // if given, each head's value instead
};

struct FlatOutput {
  void* data;
  fastattn_dtype dtype;  // floating, or UINT8, whose gaps are all 0
  int64_t stride;
};

// A faulty gap gets NaN. An absent output is skipped.
void fill_gaps(const Output& output, const std::vector<Gap>& gaps, int threads);
void fill_gaps(const FlatOutput& output, const std::vector<ScoreGap>& gaps, int threads);

// Throws the batch's fault, if it has one.
void report_fault(const Batch& batch);

}  // namespace fastattn::cpu
