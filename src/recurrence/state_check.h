// Checking the arguments `state`, `state_out` and `slots`, which every recurrence has.
#pragma once

#include "core/batch_check.h"
#include "recurrence/problem.h"

namespace fastattn::recurrence {

struct StateOperands {
  Operand in, out;  // with slots, both the pool
};

// Enters any slots in `batch`. The caller checks the states' type and shape.
template <class Args>
StateOperands check_states(const Args& args, Operands& operands, Batch& batch, int rank,
                           const char* pool_layout) {
  const Operand slots = operands.add_optional("slots", args.slots, Access::kRead);
  const Operand in = operands.add_optional("state", args.state, Access::kRead);
  const Operand out =
      operands.add_optional("state_out", args.state_out, Access::kWrite, &args.state);
  if (!slots) return {in, out};
  slots.require_dtype({FASTATTN_DTYPE_INT32});
  slots.require_shape({batch.count}, "[B]");
  in.require_absent("with slots, state_out is the pool");
  if (!out) refuse("state_out is required, as the pool that slots refers to");
  out.require_rank(rank, pool_layout);
  batch.slots = strided_of<const int32_t>(slots);
  batch.slots_name = "slots";
  batch.pool_rows = limited(out.extent(0), kMaxTokens, out.name(), "slots");
  return {out, out};
}

// An output with the shape and type of `model`, which is absent exactly if that is.
inline Operand check_gradient(Operands& operands, const char* name, const fastattn_tensor& tensor,
                              const Operand& model) {
  const Operand gradient = model ? operands.add(name, tensor, Access::kWrite)
                                 : operands.add_optional(name, tensor, Access::kWrite);
  if (!model && gradient) refuse(name, " is given, but ", model.name(), " is absent");
  gradient.require_like(model);
  return gradient;
}

}  // namespace fastattn::recurrence
