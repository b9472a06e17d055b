// The entries in the kernel tables of float32 attention on the tensor cores.
#pragma once

#include <cstdint>

#include "attention/cuda/common/unseen_keys.h"
#include "attention/problem.h"
#include "core/kernel_table.h"
#include "core/launch.h"

namespace fastattn::attention::fp32 {

// Each is instantiated for heads of up to 64, 128 and 256.
template <int kHeadDim>
struct Forward {
  static constexpr int kDim = kHeadDim;
  using Problem = ForwardProblem;
  static uint64_t workspace_size(const ForwardProblem& problem);
  static void launch(const ForwardProblem& problem, const Launch& launch);
};

// With kRoomy it needs Hopper's shared memory.
template <int kHeadDim, bool kRoomy = false>
struct Backward {
  static constexpr int kDim = kHeadDim;
  using Problem = BackwardProblem;
  static uint64_t workspace_size(const BackwardProblem& problem);
  static void launch(const BackwardProblem& problem, const Launch& launch);
};

// Each gives a reason to decline, or null. A kernel for heads of `dim` serves the calls whose
// larger head size is above half of that.
const char* decline_plan(const ForwardProblem& problem, int dim);
const char* decline_tensors(const ForwardProblem& problem);
const char* decline_tensors(const BackwardProblem& problem);

template <class Pass, class Problem = Pass::Problem>
constexpr Kernel<Problem> kernel(const char* name, Capabilities needs = kSm80Needs) {
  const auto decline = [](const Problem& problem) {
    const char* reason = fp32::decline_plan(problem, Pass::kDim);
    return reason != nullptr ? reason : fp32::decline_tensors(problem);
  };
  using Own = WithSeenKeys<Problem, Pass::workspace_size, Pass::launch>;
  const auto workspace_size = [](const Problem& problem) -> uint64_t {
    return fp32::decline_plan(problem, Pass::kDim) == nullptr ? Own::workspace_size(problem) : 0;
  };
  return {name, needs, decline, workspace_size, Own::launch};
}

// Forward for any of those head sizes, through a page table.
struct Paged {
  static const char* decline(const ForwardProblem& problem);
  static uint64_t workspace_size(const ForwardProblem& problem);
  static void launch(const ForwardProblem& problem, const Launch& launch);
};

}  // namespace fastattn::attention::fp32
