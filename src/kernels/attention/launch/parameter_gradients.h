// The gradients of the bias and the sinks, from the statistics that backward has left in its
// buffers. Each does nothing unless it is wanted, and each is deterministic.
#pragma once

#include "kernels/attention/gradient_buffers.h"

namespace fastattn::attention {

// Computes the scores again on tensor cores, for a problem that the tuned kernels take.
void bias_gradient_mma(const BackwardProblem& problem, const GradientBuffers& buffers,
                       void* stream);

// The first comes before anything writes delta, so that rows outside the sequences add nothing.
void begin_sinks_gradient(const BackwardProblem& problem, const GradientBuffers& buffers,
                          void* stream);
void end_sinks_gradient(const BackwardProblem& problem, const GradientBuffers& buffers,
                        void* stream);

}  // namespace fastattn::attention
