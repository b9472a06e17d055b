// Every attention kernel, in order of preference.
#include "attention/table.h"

#include <limits>

#include "cpu/attention/kernels.h"
#include "kernels/attention/launch/eligibility.h"
#include "kernels/attention/launch/kernels.h"

namespace fastattn::attention {
namespace {

[[maybe_unused]] constexpr int kAnyLength = std::numeric_limits<int>::max();

template <class Problem, fastattn_backend kBackend, template <class> class Entry>
struct Tuned {
  // For sequences whose mean length is at most kMeanLength.
  template <class Shape, int kMeanLength = kAnyLength>
  static constexpr Kernel<Problem> kernel(const char* name) {
    const auto decline = [](const Problem& problem) -> const char* {
      if (variant_for(problem) > Shape::kRichest) return "the kernel lacks a feature";
      const char* reason = decline_plan(problem, Shape::kDim);
      if (reason == nullptr) reason = decline_longer(problem, kMeanLength);
      if (reason == nullptr) reason = decline_tensors(problem, kBackend == FASTATTN_BACKEND_SM90);
      return reason;
    };
    const auto workspace_size = [](const Problem& problem) -> uint64_t {
      if (decline_plan(problem, Shape::kDim) != nullptr) return 0;
      return Entry<Shape>::workspace_size(problem);
    };
    return {name, kBackend, decline, workspace_size, Entry<Shape>::launch};
  }
};

}  // namespace

KernelTable<ForwardProblem> forward_kernels() {
#if FASTATTN_HAS_CUDA
  using Sm90 = Tuned<ForwardProblem, FASTATTN_BACKEND_SM90, Sm90Forward>;
  using Sm80 = Tuned<ForwardProblem, FASTATTN_BACKEND_SM80, Sm80Forward>;
#endif
  static constexpr Kernel<ForwardProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      Sm90::kernel<ForwardSm90Short64, 64>("sm90_d64_short"),
      Sm90::kernel<ForwardSm90Long64>("sm90_d64"),
      Sm90::kernel<ForwardSm90Short64>("sm90_d64_short"),
      Sm90::kernel<ForwardSm90Long128>("sm90_d128"),
      Sm80::kernel<ForwardSm80Dim64>("sm80_d64"),
      Sm80::kernel<ForwardSm80Dim128>("sm80_d128"),
      Sm80::kernel<ForwardSm80Dim256>("sm80_d256"),
      {"general", FASTATTN_BACKEND_GENERAL, nullptr, forward_general_workspace, forward_general},
#endif
      {"cpu", FASTATTN_BACKEND_CPU, nullptr, nullptr, forward_cpu},
  };
  return kTable;
}

KernelTable<BackwardProblem> backward_kernels() {
#if FASTATTN_HAS_CUDA
  using Sm90 = Tuned<BackwardProblem, FASTATTN_BACKEND_SM90, Sm90Backward>;
  using Sm80 = Tuned<BackwardProblem, FASTATTN_BACKEND_SM80, Sm80Backward>;
#endif
  static constexpr Kernel<BackwardProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      Sm90::kernel<BackwardSm90Short64, 64>("sm90_d64_short"),
      Sm90::kernel<BackwardSm90Long64>("sm90_d64"),
      Sm90::kernel<BackwardSm90Short64>("sm90_d64_short"),
      Sm90::kernel<BackwardSm90Long128>("sm90_d128"),
      Sm80::kernel<BackwardSm80Dim64>("sm80_d64"),
      Sm80::kernel<BackwardSm80Dim128>("sm80_d128"),
      Sm80::kernel<BackwardSm80Dim256>("sm80_d256"),
      {"general", FASTATTN_BACKEND_GENERAL, nullptr, backward_general_workspace, backward_general},
#endif
      {"cpu", FASTATTN_BACKEND_CPU, nullptr, nullptr, backward_cpu},
  };
  return kTable;
}

KernelTable<DropoutMaskProblem> dropout_mask_kernels() {
  static constexpr Kernel<DropoutMaskProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      {"general", FASTATTN_BACKEND_GENERAL, nullptr, nullptr, dropout_mask_general},
#endif
      {"cpu", FASTATTN_BACKEND_CPU, nullptr, nullptr, dropout_mask_cpu},
  };
  return kTable;
}

}  // namespace fastattn::attention
