#include "core/batch_check.h"

#include <algorithm>

namespace fastattn {
namespace {

void require_offsets(const Operand& offsets) {
  if (!offsets) refuse(offsets.name(), " is required, because the batch is ragged");
}

SequenceAxis axis_of(const Operand& table, bool ragged, int32_t extent) {
  table.require_dtype({FASTATTN_DTYPE_INT32});
  return {.table = static_cast<const int32_t*>(table.data()),
          .table_stride = table.stride(0),
          .ragged = ragged,
          .extent = extent,
          .max_length = extent,
          .table_name = table.name(),
          .max_length_name = nullptr};
}

void apply_bound(SequenceAxis& axis, const AxisArguments& given, const char* tokens_name) {
  const int64_t bound = given.max_seqlen;
  if (bound < 0) refuse(given.max_seqlen_name, " is negative: ", bound);
  if (bound == 0 || bound >= axis.extent) return;
  if (axis.table == nullptr) {
    refuse(given.max_seqlen_name, " is ", bound, ", but every sequence of ", tokens_name, " has ",
           axis.extent, " tokens");
  }
  axis.max_length = static_cast<int32_t>(bound);
  axis.max_length_name = given.max_seqlen_name;
}

}  // namespace

int32_t limited(int64_t value, int64_t limit, const char* name, const char* unit) {
  if (value > limit) {
    fail(FASTATTN_ERROR_UNSUPPORTED, name, " has ", value, ' ', unit, ", above the limit of ",
         limit);
  }
  return static_cast<int32_t>(value);
}

Rows rows_of(const Operand& tensor) {
  if (!tensor) return {};
  const int token = tensor.rank() - 3;
  return {tensor.data(), token > 0 ? tensor.stride(0) : 0, tensor.stride(token),
          tensor.stride(token + 1), tensor.stride(token + 2)};
}

ScoreTensor scores_of(const Operand& tensor) {
  return {tensor.data(),    tensor.tensor().dtype, tensor.stride(0),
          tensor.stride(1), tensor.stride(2),      tensor.stride(3)};
}

int32_t count_sequences(const Operand& offsets) {
  require_offsets(offsets);
  offsets.require_rank(1, "[B + 1]");
  if (offsets.extent(0) == 0) refuse(offsets.name(), " is empty, but must have B + 1 entries");
  return limited(offsets.extent(0) - 1, kMaxHeadRows, offsets.name(), "sequences");
}

SequenceAxis check_offsets(const Operand& offsets, int32_t batch, int32_t extent) {
  require_offsets(offsets);
  offsets.require_shape({batch + 1}, "[B + 1]");
  return axis_of(offsets, true, extent);
}

SequenceAxis check_lengths(const AxisArguments& given, int32_t batch, int32_t extent,
                           const char* tokens_name) {
  given.lengths.require_shape({batch}, "[B]");
  SequenceAxis axis = axis_of(given.lengths, false, extent);
  apply_bound(axis, given, tokens_name);
  return axis;
}

int32_t check_batch(const Operand& tokens, const Operand& offsets) {
  if (tokens.rank() == 3) return count_sequences(offsets);
  return limited(tokens.extent(0), kMaxHeadRows, tokens.name(), "sequences");
}

SequenceAxis check_axis(const Operand& tokens, const AxisArguments& given, int32_t batch) {
  const bool ragged = tokens.rank() == 3;
  const int32_t extent =
      limited(tokens.extent(ragged ? 0 : 1), kMaxTokens, tokens.name(), "tokens");
  SequenceAxis axis{};
  if (ragged) {
    given.lengths.require_absent("tensors of rank 3 are a ragged batch, which takes offsets");
    axis = check_offsets(given.offsets, batch, extent);
    apply_bound(axis, given, tokens.name());
  } else {
    given.offsets.require_absent("tensors of rank 4 are a padded batch, which has no offsets");
    axis = check_lengths(given, batch, extent, tokens.name());
  }

  const int64_t heads =
      limited(tokens.extent(ragged ? 1 : 2), kMaxHeadRows, tokens.name(), "heads");
  if (axis.total_rows(batch) + batch > kMaxHeadRows / std::max<int64_t>(heads, 1)) {
    fail(FASTATTN_ERROR_UNSUPPORTED, tokens.name(), " has ", axis.total_rows(batch), " tokens in ",
         batch, " sequences and ", heads, " heads, but (tokens + B) * H is limited to 2^30");
  }
  return axis;
}

}  // namespace fastattn
