// The kernels of WKV-6 and WKV-7. P is Problem or BackwardProblem.
#pragma once

#include "core/launch.h"
#include "recurrence/problem.h"

namespace fastattn::recurrence {

// Accepts every valid call and needs no workspace.
void run_cpu(const Problem& problem, const Launch& launch);
void run_cpu(const BackwardProblem& problem, const Launch& launch);

// Token by token, for any type, head size and strides. It is also the fastest for one token.
template <class P>
struct Serial {
  static uint64_t workspace_size(const P& problem);
  static void launch(const P& problem, const Launch& launch);
};

// Chunks of tokens on the tensor cores, with long sequences split over the multiprocessors. Heads
// are padded to kWidth: 64 or 128.
template <class P, int kWidth>
struct Chunked {
  static const char* decline(const P& problem);
  static uint64_t workspace_size(const P& problem);
  static void launch(const P& problem, const Launch& launch);
};

// On Hopper. It has a faster kernel for the gradients of heads whose decays are all mild.
struct MildBackward : Chunked<BackwardProblem, 64> {
  static const char* decline(const BackwardProblem& problem);
  static void launch(const BackwardProblem& problem, const Launch& launch);
};

}  // namespace fastattn::recurrence
