// The kernels of the delta rule. P is DeltaProblem or DeltaBackwardProblem.
#pragma once

#include "core/launch.h"
#include "recurrence/delta/problem.h"

namespace fastattn::recurrence {

// Accepts every valid call and needs no workspace.
void run_cpu(const DeltaProblem& problem, const Launch& launch);
void run_cpu(const DeltaBackwardProblem& problem, const Launch& launch);

}  // namespace fastattn::recurrence
