// The GPU kernels' entries in the kernel tables.
#pragma once

#include <cstdint>

#include "attention/cuda/shapes.h"
#include "attention/problem.h"
#include "core/kernel_table.h"
#include "core/launch.h"

namespace fastattn::attention {

// Each is instantiated for its shapes in the folder of its architecture.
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

// Which problems the tuned kernels take. Each function gives a reason to decline, or null.

// From the plan alone: a kernel for heads of `dim` serves the sizes above half of that.
const char* decline_plan(const ForwardProblem& problem, int dim);

// `tma`: the inputs are read through tensor maps.
const char* decline_tensors(const ForwardProblem& problem, bool tma);
const char* decline_tensors(const BackwardProblem& problem, bool tma);

// A tuned kernel's entry in a kernel table.

template <class Problem, Capabilities kNeeds, template <class> class Entry>
struct Tuned {
  // kUnsuited may give a reason to leave a problem that the kernel could take to a later one.
  template <class Shape, auto kUnsuited = nullptr>
  static constexpr Kernel<Problem> kernel(const char* name) {
    const auto decline = [](const Problem& problem) -> const char* {
      if (!instance_for<Shape>(problem)) return "the kernel is for other features";
      const char* reason = decline_plan(problem, Shape::kDim);
      if (reason == nullptr) reason = decline_tensors(problem, kNeeds.has(kTma));
      if constexpr (!std::is_null_pointer_v<decltype(kUnsuited)>) {
        if (reason == nullptr) reason = kUnsuited(problem);
      }
      return reason;
    };
    const auto workspace_size = [](const Problem& problem) -> uint64_t {
      if (decline_plan(problem, Shape::kDim) != nullptr) return 0;
      return Entry<Shape>::workspace_size(problem);
    };
    return {name, kNeeds, decline, workspace_size, Entry<Shape>::launch};
  }
};

using Sm90Forwards = Tuned<ForwardProblem, kSm90Needs, Sm90Forward>;
using Sm80Forwards = Tuned<ForwardProblem, kSm80Needs, Sm80Forward>;
using Sm90Backwards = Tuned<BackwardProblem, kSm90Needs, Sm90Backward>;
using Sm80Backwards = Tuned<BackwardProblem, kSm80Needs, Sm80Backward>;

}  // namespace fastattn::attention
