// The GPU kernels' entries in the kernel tables.
#pragma once

#include <cstdint>

#include "core/launch.h"
#include "transducer/problem.h"

namespace fastattn::transducer {

uint64_t joint_forward_workspace(const JointForwardProblem& problem);
void joint_forward_gpu(const JointForwardProblem& problem, const Launch& launch);
uint64_t joint_backward_workspace(const JointBackwardProblem& problem);
void joint_backward_gpu(const JointBackwardProblem& problem, const Launch& launch);

uint64_t loss_forward_workspace(const LossProblem& problem);
void loss_forward_gpu(const LossProblem& problem, const Launch& launch);
uint64_t loss_backward_workspace(const LossProblem& problem);
void loss_backward_gpu(const LossProblem& problem, const Launch& launch);

// The instructions that multiply.
enum class Products : uint8_t { kGeneral, kMmaSync, kWgmma };

template <Products kProducts>
struct Fused {
  static const char* decline(const FusedProblem& problem);
  static uint64_t forward_workspace(const FusedProblem& problem);
  static void forward(const FusedProblem& problem, const Launch& launch);
  static uint64_t backward_workspace(const FusedProblem& problem);
  static void backward(const FusedProblem& problem, const Launch& launch);
};

}  // namespace fastattn::transducer
