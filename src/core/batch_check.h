// Checking the arguments that describe a padded or ragged batch.
#pragma once

#include <cstdint>

#include "core/operands.h"
#include "core/sequences.h"
#include "core/views.h"

namespace fastattn {

// These keep positions, sums of two positions and counts of tiles within 32 bits.
inline constexpr int64_t kMaxTokens = int64_t{1} << 29;
inline constexpr int64_t kMaxHeadRows = int64_t{1} << 30;

// Refuses "`name` has `value` `unit`" above the limit.
int32_t limited(int64_t value, int64_t limit, const char* name, const char* unit);

// [B, S, H, D] or [T, H, D].
Rows rows_of(const Operand& tensor);
// [B, H, Sq, Sk].
ScoreTensor scores_of(const Operand& tensor);

// What describes the queries' token axis, or the keys', besides its tensor.
struct AxisArguments {
  Operand offsets;
  Operand lengths = {};
  const char* max_seqlen_name = nullptr;
  int64_t max_seqlen = 0;
};

// B, from a ragged batch's offsets.
int32_t count_sequences(const Operand& offsets);
// A ragged axis of `extent` tokens.
SequenceAxis check_offsets(const Operand& offsets, int32_t batch, int32_t extent);
// A padded axis with room for `extent` tokens in each sequence.
SequenceAxis check_lengths(const AxisArguments& given, int32_t batch, int32_t extent,
                           const char* tokens_name);

// B, from a tensor [B, S, H, D], or from the offsets of one that is [T, H, D].
int32_t check_batch(const Operand& tokens, const Operand& offsets);
// The token axis of such a tensor.
SequenceAxis check_axis(const Operand& tokens, const AxisArguments& given, int32_t batch);

}  // namespace fastattn
