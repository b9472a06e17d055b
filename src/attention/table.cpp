// Every attention kernel, in order of preference.
#include "attention/table.h"

#include "attention/cpu/kernels.h"

namespace fastattn::attention {

KernelTable<ForwardProblem> forward_kernels() {
  static constexpr Kernel<ForwardProblem> kTable[] = {
      {"cpu", FASTATTN_BACKEND_CPU, nullptr, nullptr, forward_cpu},
  };
  return kTable;
}

KernelTable<BackwardProblem> backward_kernels() {
  static constexpr Kernel<BackwardProblem> kTable[] = {
      {"cpu", FASTATTN_BACKEND_CPU, nullptr, nullptr, backward_cpu},
  };
  return kTable;
}

KernelTable<DropoutMaskProblem> dropout_mask_kernels() {
  static constexpr Kernel<DropoutMaskProblem> kTable[] = {
      {"cpu", FASTATTN_BACKEND_CPU, nullptr, nullptr, dropout_mask_cpu},
  };
  return kTable;
}

}  // namespace fastattn::attention
