// The CPU backend's attention. It accepts every valid call and needs no workspace.
#pragma once

#include "attention/problem.h"
#include "core/launch.h"

namespace fastattn::attention {

void forward_cpu(const ForwardProblem& problem, const Launch& launch);
void backward_cpu(const BackwardProblem& problem, const Launch& launch);
void dropout_mask_cpu(const DropoutMaskProblem& problem, const Launch& launch);

}  // namespace fastattn::attention
