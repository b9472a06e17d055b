// The C functions of the delta rule.
#include "core/operation.h"
#include "recurrence/delta/check.h"
#include "recurrence/delta/kernels.h"
#include "recurrence/plan.h"

namespace fastattn::recurrence {
namespace {

template <class P>
KernelTable<P> kernels() {
  static constexpr Kernel<P> kTable[] = {
      {"cpu", kCpuNeeds, nullptr, nullptr, run_cpu},
  };
  return kTable;
}

using Forward = Operation<RecurrencePlan, DeltaArgs, check_delta_forward, kernels<DeltaProblem>>;
using Backward = BackwardOperation<RecurrencePlan, DeltaBackwardArgs, check_delta_backward,
                                   kernels<DeltaBackwardProblem>>;

}  // namespace
}  // namespace fastattn::recurrence

FASTATTN_DEFINE_OPERATION(recurrence_delta_rule_forward, fastattn::recurrence::Forward)
FASTATTN_DEFINE_OPERATION(recurrence_delta_rule_backward, fastattn::recurrence::Backward)
