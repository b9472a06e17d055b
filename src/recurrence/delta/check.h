// From the C arguments of the delta rule to a typed problem.
#pragma once

#include <fastattn/recurrence.h>

#include "core/operands.h"
#include "recurrence/delta/problem.h"

namespace fastattn::recurrence {

using DeltaArgs = fastattn_recurrence_delta_rule_forward_args;
using DeltaBackwardArgs = fastattn_recurrence_delta_rule_backward_args;

DeltaProblem check_delta_forward(const fastattn_recurrence_desc& desc, const DeltaArgs& args,
                                 Operands& operands);
DeltaBackwardProblem check_delta_backward(const fastattn_recurrence_desc& desc,
                                          const DeltaArgs& forward, const DeltaBackwardArgs& args,
                                          Operands& operands);

}  // namespace fastattn::recurrence
