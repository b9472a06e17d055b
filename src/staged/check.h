// From the C arguments to a typed problem, refusing whatever breaks a rule of staged.h.
#pragma once

#include <fastattn/staged.h>

#include "core/operands.h"
#include "staged/problem.h"

namespace fastattn::staged {

Problem check_scores_forward(const fastattn_staged_desc& desc,
                             const fastattn_staged_scores_forward_args& args, Operands& operands);
Problem check_scores_backward(const fastattn_staged_desc& desc,
                              const fastattn_staged_scores_backward_args& args, Operands& operands);
Problem check_values_forward(const fastattn_staged_desc& desc,
                             const fastattn_staged_values_forward_args& args, Operands& operands);
Problem check_values_backward(const fastattn_staged_desc& desc,
                              const fastattn_staged_values_backward_args& args, Operands& operands);

}  // namespace fastattn::staged
