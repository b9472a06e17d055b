// The C functions of the short convolution.
#include "core/operation.h"
#include "recurrence/conv/check.h"
#include "recurrence/conv/kernels.h"
#include "recurrence/plan.h"

namespace fastattn::recurrence {
namespace {

template <class P>
KernelTable<P> kernels() {
  static constexpr Kernel<P> kTable[] = {
#if FASTATTN_HAS_CUDA
      {"general_repacked", kGeneralNeeds, TransposedConv<P>::decline, conv_workspace,
       TransposedConv<P>::launch},
      {"general", kGeneralNeeds, nullptr, conv_workspace, launch_conv},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, run_cpu},
  };
  return kTable;
}

using Forward = Operation<RecurrencePlan, ConvArgs, check_conv_forward, kernels<ConvProblem>>;
using Backward = BackwardOperation<RecurrencePlan, ConvBackwardArgs, check_conv_backward,
                                   kernels<ConvBackwardProblem>>;

}  // namespace
}  // namespace fastattn::recurrence

FASTATTN_DEFINE_OPERATION(recurrence_short_conv_forward, fastattn::recurrence::Forward)
FASTATTN_DEFINE_OPERATION(recurrence_short_conv_backward, fastattn::recurrence::Backward)
