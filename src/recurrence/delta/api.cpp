// The C functions of the delta rule.
#include "core/operation.h"
#include "recurrence/delta/check.h"
#include "recurrence/delta/kernels.h"
#include "recurrence/plan.h"

namespace fastattn::recurrence {
namespace {

template <class P>
constexpr Kernel<P> chunked(const char* name, Capabilities needs,
                            void (*launch)(const P&, const Launch&)) {
  return {name, needs, ChunkedDelta<P>::decline, ChunkedDelta<P>::workspace_size, launch};
}

KernelTable<DeltaProblem> forward_kernels() {
  static constexpr Kernel<DeltaProblem> kTable[] = {
#if FASTATTN_HAS_SM90
      chunked("sm90", kSm90Needs, ChunkedDelta<DeltaProblem>::launch_sm90),
#endif
#if FASTATTN_HAS_CUDA
      chunked("sm80", kSm80Needs, ChunkedDelta<DeltaProblem>::launch_sm80),
      {"general_one_token", kGeneralNeeds, decline_one_token, serial_delta_workspace,
       launch_one_token},
      {"general", kGeneralNeeds, nullptr, serial_delta_workspace, launch_serial_delta},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, run_cpu},
  };
  return kTable;
}

KernelTable<DeltaBackwardProblem> backward_kernels() {
  static constexpr Kernel<DeltaBackwardProblem> kTable[] = {
#if FASTATTN_HAS_SM90
      chunked("sm90", kSm90Needs, ChunkedDelta<DeltaBackwardProblem>::launch_sm90),
#endif
#if FASTATTN_HAS_CUDA
      chunked("sm80", kSm80Needs, ChunkedDelta<DeltaBackwardProblem>::launch_sm80),
      {"general", kGeneralNeeds, nullptr, serial_delta_workspace, launch_serial_delta},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, run_cpu},
  };
  return kTable;
}

using Forward = Operation<RecurrencePlan, DeltaArgs, check_delta_forward, forward_kernels>;
using Backward =
    BackwardOperation<RecurrencePlan, DeltaBackwardArgs, check_delta_backward, backward_kernels>;

}  // namespace
}  // namespace fastattn::recurrence

FASTATTN_DEFINE_OPERATION(recurrence_delta_rule_forward, fastattn::recurrence::Forward)
FASTATTN_DEFINE_OPERATION(recurrence_delta_rule_backward, fastattn::recurrence::Backward)
