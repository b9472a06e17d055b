// The GPU's entries in the kernel table of paged calls.
#pragma once

#include "core/launch.h"
#include "kernels/attention/problem.h"

namespace fastattn::attention {

// For batches in which every sequence has few queries.
const char* decline_decode(const ForwardProblem& problem);
void launch_decode(const ForwardProblem& problem, const Launch& launch);

// For the others.
template <fastattn_backend kBackend>
struct Prefill {
  static const char* decline(const ForwardProblem& problem);
  static uint64_t workspace_size(const ForwardProblem& problem);
  static void launch(const ForwardProblem& problem, const Launch& launch);
};

void paged_general(const ForwardProblem& problem, const Launch& launch);

}  // namespace fastattn::attention
