// From the C arguments to a typed problem, refusing whatever breaks a rule of attention.h.
#pragma once

#include <fastattn/attention.h>

#include "core/operands.h"
#include "kernels/attention/problem.h"

namespace fastattn::attention {

// q's axes, but for the last.
struct QueryExtents {
  bool ragged;
  int32_t batch, tokens, heads;
};

// A tensor with a float for each query and head, which may be absent.
Rows check_lse(const Operand& lse, const QueryExtents& extents);

ForwardProblem check_forward(const fastattn_attention_desc& desc,
                             const fastattn_attention_forward_args& args, Operands& operands);

BackwardProblem check_backward(const fastattn_attention_desc& desc,
                               const fastattn_attention_forward_args& forward,
                               const fastattn_attention_backward_args& args, Operands& operands);

DropoutMaskProblem check_dropout_mask(const fastattn_attention_dropout_mask_args& args,
                                      Operands& operands);

}  // namespace fastattn::attention
