// The GPU kernels' entries in the kernel tables.
#pragma once

#include <cstdint>

#include "core/launch.h"
#include "kernels/attention/launch/shapes.h"
#include "kernels/attention/problem.h"

namespace fastattn::attention {

// Each is instantiated for its shapes in a file of its own, so that they compile in parallel.
template <class Shape>
struct Sm90Forward {
  static uint64_t workspace_size(const ForwardProblem& problem);
  static void launch(const ForwardProblem& problem, const Launch& launch);
};

template <class Shape>
struct Sm90Backward {
  static uint64_t workspace_size(const BackwardProblem& problem);
  static void launch(const BackwardProblem& problem, const Launch& launch);
};

template <class Shape>
struct Sm80Forward {
  static uint64_t workspace_size(const ForwardProblem& problem);
  static void launch(const ForwardProblem& problem, const Launch& launch);
};

template <class Shape>
struct Sm80Backward {
  static uint64_t workspace_size(const BackwardProblem& problem);
  static void launch(const BackwardProblem& problem, const Launch& launch);
};

uint64_t forward_general_workspace(const ForwardProblem& problem);
void forward_general(const ForwardProblem& problem, const Launch& launch);
uint64_t backward_general_workspace(const BackwardProblem& problem);
void backward_general(const BackwardProblem& problem, const Launch& launch);
void dropout_mask_general(const DropoutMaskProblem& problem, const Launch& launch);

}  // namespace fastattn::attention
