// The pass before a tuned backward kernel that finds the RowNorm of each large row.
#pragma once

#include "core/launch.h"
#include "kernels/attention/gradient_buffers.h"

namespace fastattn::attention {

// Where no row is large, it only reads lse. With `overlaps` it runs beside the previous kernel, and
// ends no earlier. The next kernel may overlap it in turn.
void normalise_large_rows(const BackwardProblem& problem, const GradientBuffers& buffers,
                          bool overlaps, const Launch& launch);

}  // namespace fastattn::attention
