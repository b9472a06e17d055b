// Hopper's kernels fetch an aligned bias ahead, and read any other one element at a time. An odd
// count of keys is enough for that, so such a bias gets an aligned copy where that pays.
#pragma once

#include <type_traits>

#include "attention/problem.h"
#include "core/launch.h"

namespace fastattn::attention {

// The workspace for the copy, whatever the strides.
uint64_t bias_copy_room(const ForwardProblem& problem);

// The bias to read: the problem's own, or a copy that this launches into the workspace.
ScoreTensor copy_bias(const ForwardProblem& problem, const Launch& launch);

// Wraps a kernel's functions.
template <class Problem, class Kernel>
struct WithBiasCopy {
  static uint64_t workspace_size(const Problem& problem) {
    return bias_copy_room(problem) + Kernel::workspace_size(problem);
  }

  static void launch(const Problem& problem, const Launch& given) {
    const uint64_t room = bias_copy_room(problem);
    if (room == 0 || !is_bound_by_reads(problem)) return Kernel::launch(problem, given);
    Problem aligned = problem;
    aligned.bias = copy_bias(problem, given);
    Launch rest = given;
    rest.workspace = static_cast<char*>(given.workspace) + room;
    Kernel::launch(aligned, rest);
  }

 private:
  // Not so if each sequence has a gradient of its own to store.
  static bool is_bound_by_reads(const Problem& problem) {
    if constexpr (std::is_same_v<Problem, BackwardProblem>)
      return problem.dbias.data == nullptr || problem.bias.batch_stride == 0;
    return true;
  }
};

}  // namespace fastattn::attention
