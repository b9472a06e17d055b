// The softmax kernels. Each accepts every valid call.
#pragma once

#include "core/launch.h"
#include "shared/prepare.h"
#include "softmax/problem.h"

namespace fastattn::softmax {

void forward_cpu(const ForwardProblem& problem, const Launch& launch);
void backward_cpu(const BackwardProblem& problem, const Launch& launch);

template <class Problem>
uint64_t gpu_workspace(const Problem& problem) {
  WorkspaceCutter cutter(nullptr);
  if (problem.space.ragged) cutter.take<ScoreSpan>(problem.space.batch.count + 1);
  return cutter.bytes();
}

void forward_gpu(const ForwardProblem& problem, const Launch& launch);
void backward_gpu(const BackwardProblem& problem, const Launch& launch);

}  // namespace fastattn::softmax
