// The kernels of the delta rule.
#pragma once

#include "core/launch.h"
#include "recurrence/delta/problem.h"

namespace fastattn::recurrence {

// Accepts every valid call and needs no workspace.
void run_cpu(const DeltaProblem& problem, const Launch& launch);
void run_cpu(const DeltaBackwardProblem& problem, const Launch& launch);

// Token by token, for any type, sizes and strides.
uint64_t serial_delta_workspace(const DeltaProblem& problem);
uint64_t serial_delta_workspace(const DeltaBackwardProblem& problem);
void launch_serial_delta(const DeltaProblem& problem, const Launch& launch);
void launch_serial_delta(const DeltaBackwardProblem& problem, const Launch& launch);

// Decoding, at the speed of the memory. It has the workspace of the token-by-token kernel.
const char* decline_one_token(const DeltaProblem& problem);
void launch_one_token(const DeltaProblem& problem, const Launch& launch);

// Chunks of tokens on the tensor cores, with long sequences split over the multiprocessors.
template <class P>
struct ChunkedDelta {
  static const char* decline(const P& problem);
  static uint64_t workspace_size(const P& problem);
  static void launch_sm80(const P& problem, const Launch& launch);
  static void launch_sm90(const P& problem, const Launch& launch);
};

}  // namespace fastattn::recurrence
