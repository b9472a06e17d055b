// Which problems the tuned kernels take. Each function gives a reason to decline, or null.
#pragma once

#include "kernels/attention/problem.h"

namespace fastattn::attention {

// From the plan alone: a kernel for heads of `dim` serves the sizes above half of that.
const char* decline_plan(const ForwardProblem& problem, int dim);

// `tma`: the inputs are read through tensor maps.
const char* decline_tensors(const ForwardProblem& problem, bool tma);
const char* decline_tensors(const BackwardProblem& problem, bool tma);

}  // namespace fastattn::attention
