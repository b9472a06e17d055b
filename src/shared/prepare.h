// The small kernel that runs first when a batch's lengths live on the device. It checks them,
// lists the tiles, and fills the parts of the outputs that belong to no good sequence. So the
// kernels after it see only valid sequences.
#pragma once

#include <span>

#include "core/launch.h"
#include "core/views.h"
#include "shared/schedule.h"

namespace fastattn {

// An output, for the parts that no later kernel writes. They get `value`, or NaN in a faulty
// sequence; a byte type always gets 0. Flat scores are one row, with `feature_stride`.
struct Blank {
  Rows rows;  // null data: unused
  fastattn_dtype dtype;
  Axis axis;
  int32_t heads = 1, width = 1;
  float value = 0;
  Strided<const float> head_values = {};  // optional, in place of `value`
};

inline Blank blank_scores(void* data, fastattn_dtype dtype, int64_t stride) {
  return {{data, 0, 0, 0, stride}, dtype, Axis::kScores};
}

// A sequence's part of flat scores. There are B + 1, and the last marks the end. A faulty sequence
// has no keys.
struct alignas(16) ScoreSpan {
  int64_t start;
  int32_t q_length, k_length, k_start;
};

struct Preparation {
  BatchLayout batch;
  std::span<const TiledSchedule> schedules;  // up to three
  std::span<const Blank> blanks;             // up to three
  ScoreSpan* spans = nullptr;                // for a batch with flat scores
};

// Returns whether a kernel had to be launched.
bool prepare_batch(const Preparation& preparation, const Launch& launch);

}  // namespace fastattn
