// The kernels of the short convolution.
#pragma once

#include "core/launch.h"
#include "recurrence/conv/problem.h"

namespace fastattn::recurrence {

// These accept every valid call.
void run_cpu(const ConvProblem& problem, const Launch& launch);
void run_cpu(const ConvBackwardProblem& problem, const Launch& launch);

uint64_t conv_workspace(const ConvProblem& problem);
uint64_t conv_workspace(const ConvBackwardProblem& problem);
void launch_conv(const ConvProblem& problem, const Launch& launch);
void launch_conv(const ConvBackwardProblem& problem, const Launch& launch);

// launch_conv() on transposed copies of the inputs. P is ConvProblem or ConvBackwardProblem.
template <class P>
struct TransposedConv {
  static const char* decline(const P& problem);
  static void launch(const P& problem, const Launch& launch);
};

}  // namespace fastattn::recurrence
