// The kernels of the short convolution. Each accepts every valid call.
#pragma once

#include "core/launch.h"
#include "recurrence/conv/problem.h"

namespace fastattn::recurrence {

void run_cpu(const ConvProblem& problem, const Launch& launch);
void run_cpu(const ConvBackwardProblem& problem, const Launch& launch);

uint64_t conv_workspace(const ConvProblem& problem);
uint64_t conv_workspace(const ConvBackwardProblem& problem);
void launch_conv(const ConvProblem& problem, const Launch& launch);
void launch_conv(const ConvBackwardProblem& problem, const Launch& launch);

}  // namespace fastattn::recurrence
