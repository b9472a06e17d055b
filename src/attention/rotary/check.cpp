#include "attention/check.h"

#include <algorithm>

#include "attention/rotary/rotary.h"
#include "core/arguments.h"
#include "core/batch_check.h"

namespace fastattn::attention {

Rotation check_rotation(const fastattn_attention_desc& desc, const Operand& cos, const Operand& sin,
                        const Operand& positions) {
  cos.require_dtype({desc.dtype, FASTATTN_DTYPE_FLOAT32});
  cos.require_rank(2, "[P, R / 2]");
  if (cos.extent(1) > desc.head_dim / 2) {
    refuse("cos has ", cos.extent(1), " columns, but a head of size ", desc.head_dim, " has only ",
           desc.head_dim / 2, " pairs of channels");
  }
  sin.require_like(cos);
  return {.cos = matrix_of(cos),
          .sin = matrix_of(sin),
          .positions = check_indices(positions, cos.extent(0)),
          .pairs = static_cast<int32_t>(cos.extent(1)),
          .interleaved = false,
          .inverse = false};
}

RotaryProblem check_rotary(const fastattn_attention_desc& desc,
                           const fastattn_attention_rotary_args& args, Operands& operands) {
  const Operand x = operands.add("x", args.x, Access::kRead);
  const Operand out = operands.add("out", args.out, Access::kWrite, &args.x);
  const Operand cos = operands.add("cos", args.cos, Access::kRead);
  const Operand sin = operands.add("sin", args.sin, Access::kRead);
  const Operand positions = operands.add_optional("positions", args.positions, Access::kRead);
  if (x.rank() != 3 && x.rank() != 4) {
    refuse("x has rank ", x.rank(), ", but must be [B, S, H, D] or ragged [T, H, D]");
  }
  check_features(desc, x);
  out.require_like(x);
  const bool ragged = x.rank() == 3;
  int32_t batch = ragged ? 1 : limited(x.extent(0), kMaxHeadRows, "x", "sequences");
  const int32_t tokens = limited(x.extent(x.rank() - 3), kMaxTokens, "x", "tokens");
  const int32_t heads = limited(x.extent(x.rank() - 2), kMaxHeadRows, "x", "heads");
  limited(int64_t{batch} * tokens, kMaxHeadRows, "x", "tokens in all");

  if (ragged) {
    if (!positions) refuse("positions is required, since x is ragged");
    positions.require_shape({tokens}, "[T]");
  } else {
    const bool shared = positions.rank() == 2 && positions.extent(0) == 1;
    positions.require_shape({shared ? 1 : batch, tokens}, "[B, S]");
  }
  Rotation rotation = check_rotation(desc, cos, sin, positions);
  if (!positions && tokens > cos.extent(0)) {
    refuse("cos has ", cos.extent(0), " rows, but without positions it needs one for each of x's ",
           tokens, " tokens");
  }
  rotation.interleaved = load_flag(args.interleaved, "interleaved");
  rotation.inverse = load_flag(args.inverse, "inverse");
  // Then there are only positions to check, and once is enough.
  if (heads == 0 && rotation.positions.batch_stride == 0) batch = std::min(batch, 1);
  return {desc.dtype, batch, tokens, heads, desc.head_dim, rows_of(x), rows_of(out), rotation};
}

}  // namespace fastattn::attention
