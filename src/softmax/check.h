// From the C arguments to a typed problem, refusing whatever breaks a rule of softmax.h.
#pragma once

#include <fastattn/softmax.h>

#include "core/operands.h"
#include "softmax/problem.h"

namespace fastattn::softmax {

ForwardProblem check_forward(const fastattn_softmax_desc& desc,
                             const fastattn_softmax_forward_args& args, Operands& operands);

BackwardProblem check_backward(const fastattn_softmax_desc& desc,
                               const fastattn_softmax_backward_args& args, Operands& operands);

}  // namespace fastattn::softmax
