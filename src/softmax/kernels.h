// The softmax kernels. Each accepts every valid call.
#pragma once

#include "core/launch.h"
#include "shared/prepare.h"
#include "softmax/problem.h"

namespace fastattn::softmax {

void forward_cpu(const ForwardProblem& problem, const Launch& launch);
void backward_cpu(const BackwardProblem& problem, const Launch& launch);

// What a block finds in its part of a row that several share.
struct alignas(8) PartSum {
  float peak, total;
};

inline constexpr int kMostParts = 1024;  // of all the rows

inline bool may_split_rows(const RowSpace& space) {
  return !space.ragged && space.rows > 0 && space.length > 32768;
}

template <class Problem>
uint64_t gpu_workspace(const Problem& problem) {
  WorkspaceCutter cutter(nullptr);
  if (problem.space.ragged) cutter.take<ScoreSpan>(problem.space.batch.count + 1);
  if (may_split_rows(problem.space)) cutter.take<PartSum>(kMostParts);
  return cutter.bytes();
}

void forward_gpu(const ForwardProblem& problem, const Launch& launch);
void backward_gpu(const BackwardProblem& problem, const Launch& launch);

}  // namespace fastattn::softmax
