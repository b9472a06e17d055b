// From the C arguments of the short convolution to a typed problem.
#pragma once

#include <fastattn/recurrence.h>

#include "core/operands.h"
#include "recurrence/conv/problem.h"

namespace fastattn::recurrence {

using ConvArgs = fastattn_recurrence_short_conv_forward_args;
using ConvBackwardArgs = fastattn_recurrence_short_conv_backward_args;

ConvProblem check_conv_forward(const fastattn_recurrence_desc& desc, const ConvArgs& args,
                               Operands& operands);
ConvBackwardProblem check_conv_backward(const fastattn_recurrence_desc& desc,
                                        const ConvArgs& forward, const ConvBackwardArgs& args,
                                        Operands& operands);

}  // namespace fastattn::recurrence
