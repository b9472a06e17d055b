// How a batch is divided among blocks. A block takes one head of a whole sequence, or of one
// segment of a sequence that is split.
#pragma once

#include "core/launch.h"
#include "core/workspace.h"
#include "recurrence/problem.h"

namespace fastattn::recurrence {

inline constexpr int32_t kNoHead = INT32_MAX;

// What kernels find out about the values of a batch. survey_batch() starts both arrays.
struct Findings {
  int32_t* growing_heads;  // [B]: the first head with a positive log_decay, or kNoHead
  bool* overflows;         // [B, H], or null: the chunked kernels met the end of float16's range
};

struct Division {
  // Splitting does the work about twice, so it pays only from this many segments on.
  static constexpr int kLeastSegments = 6;

  Batch batch;
  int32_t heads;
  // For each sequence, what Batch::member() needs.
  int32_t* highest;              // if ragged
  bool* shared_slots;            // with slots
  const int32_t* growing_heads;  // as in Findings, or null while they are not known
  int32_t segment = 0;           // tokens
  int32_t places = 0;            // for segments, of which some stay empty; 0: nothing is split

  // Splits the sequences that are long beside a share of `wanted_blocks`. A segment has whole
  // chunks, and at least `shortest` tokens.
  void choose_segments(int64_t wanted_blocks, int64_t chunk, int64_t shortest) {
    const int64_t rows = batch.total_rows();
    segment = static_cast<int32_t>(
        round_up(std::max(ceil_div(rows * heads, wanted_blocks), shortest), chunk));
    if (heads > 0 && batch.axis.extent > int64_t{kLeastSegments} * segment)
      places = first_place(static_cast<int32_t>(rows));
  }
  // A bound on places * heads after that, which never falls as extents grow.
  [[nodiscard]] int64_t most_segments(int64_t wanted_blocks, int64_t shortest) const {
    if (batch.axis.extent <= kLeastSegments * shortest) return 0;
    const int64_t whole = std::min(batch.total_rows() * heads / shortest, wanted_blocks);
    return whole + whole / kLeastSegments;
  }

  // The place of the first segment of a sequence that starts at this row of the whole batch. The
  // second term makes room for each split sequence's last, short segment.
  [[nodiscard]] FASTATTN_PORTABLE int32_t first_place(int32_t position) const {
    return position / segment + position / (kLeastSegments * segment);
  }
  // Of a sequence; 0 if it is not split.
  [[nodiscard]] FASTATTN_PORTABLE int32_t segments(int32_t length) const {
    return places > 0 && length > kLeastSegments * segment ? ceil_div(length, segment) : 0;
  }
  // The places come first. An empty batch keeps one unit, to fill its rows.
  [[nodiscard]] FASTATTN_PORTABLE int32_t units() const {
    return places + std::max(batch.count, 1);
  }
  [[nodiscard]] FASTATTN_PORTABLE int64_t blocks() const { return int64_t{units()} * heads; }
};

// With nothing split.
inline Division divide(const Problem& problem, WorkspaceCutter& cutter) {
  const Batch& batch = problem.batch;
  return {batch, problem.heads, cutter.take<int32_t>(batch.axis.ragged ? batch.count : 0),
          cutter.take<bool>(batch.count), nullptr};
}

// Room for a state before every `interval` tokens of every sequence and head.
inline int64_t checkpoint_count(const Problem& problem, int interval) {
  return (problem.batch.total_rows() / interval + problem.batch.count) * problem.heads;
}

// Places a ragged batch's sequences, finds shared slots, and starts the findings. If the division
// has growing_heads, it also reads all of log_decay to complete those. The next kernel may overlap.
void survey_batch(const Problem& problem, const Division& division, const Findings& findings,
                  const Launch& launch);

// WKV-6's sums over the batch: each block gives N for du and N for a shared decay.
inline constexpr int kBatchSums = 2;
void add_batch_sums(const BackwardProblem& problem, const Division& division, const float* parts,
                    const Launch& launch);

}  // namespace fastattn::recurrence
