// A tuned kernel's entry in a kernel table.
#pragma once

#include "core/kernel_table.h"
#include "kernels/attention/launch/eligibility.h"
#include "kernels/attention/launch/kernels.h"

namespace fastattn::attention {

template <class Problem, fastattn_backend kBackend, template <class> class Entry>
struct Tuned {
  // kUnsuited may give a reason to leave a problem that the kernel could take to a later one.
  template <class Shape, auto kUnsuited = nullptr>
  static constexpr Kernel<Problem> kernel(const char* name) {
    const auto decline = [](const Problem& problem) -> const char* {
      const Variant variant = variant_for(problem, Shape::kRichest);
      if (variant < Shape::kPlainest || variant > Shape::kRichest)
        return "the kernel is for other features";
      const char* reason = decline_plan(problem, Shape::kDim);
      if (reason == nullptr) reason = decline_tensors(problem, kBackend == FASTATTN_BACKEND_SM90);
      if constexpr (!std::is_null_pointer_v<decltype(kUnsuited)>) {
        if (reason == nullptr) reason = kUnsuited(problem);
      }
      return reason;
    };
    const auto workspace_size = [](const Problem& problem) -> uint64_t {
      if (decline_plan(problem, Shape::kDim) != nullptr) return 0;
      return Entry<Shape>::workspace_size(problem);
    };
    return {name, kBackend, decline, workspace_size, Entry<Shape>::launch};
  }
};

using Sm90Forwards = Tuned<ForwardProblem, FASTATTN_BACKEND_SM90, Sm90Forward>;
using Sm80Forwards = Tuned<ForwardProblem, FASTATTN_BACKEND_SM80, Sm80Forward>;
using Sm90Backwards = Tuned<BackwardProblem, FASTATTN_BACKEND_SM90, Sm90Backward>;
using Sm80Backwards = Tuned<BackwardProblem, FASTATTN_BACKEND_SM80, Sm80Backward>;

}  // namespace fastattn::attention
