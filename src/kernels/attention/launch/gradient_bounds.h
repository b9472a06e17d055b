// The pass before a tuned backward kernel that finds the GradientBound of each long sequence.
#pragma once

#include "core/launch.h"
#include "kernels/attention/gradient_buffers.h"

namespace fastattn::attention {

// It launches nothing unless the buffers have bounds.
void bound_gradients(const BackwardProblem& problem, const GradientBuffers& buffers,
                     const Launch& launch);

}  // namespace fastattn::attention
