// The C functions of WKV-6 and WKV-7, and the plan of recurrence.h.
#include "core/operation.h"
#include "recurrence/check.h"
#include "recurrence/kernels.h"

namespace fastattn::recurrence {
namespace {

template <class P, int kWidth, class Own = Chunked<P, kWidth>>
constexpr Kernel<P> chunked(const char* name, Capabilities needs) {
  return {name, needs, Own::decline, Own::workspace_size, Own::launch};
}

KernelTable<Problem> forward_kernels() {
  using P = Problem;
  static constexpr Kernel<P> kTable[] = {
#if FASTATTN_HAS_CUDA
      chunked<P, 64>("sm80", kSm80Needs),
      chunked<P, 128>("sm80_n128", kSm80Needs),
      {"general", kGeneralNeeds, nullptr, Serial<P>::workspace_size, Serial<P>::launch},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, run_cpu},
  };
  return kTable;
}

KernelTable<BackwardProblem> backward_kernels() {
  using P = BackwardProblem;
  static constexpr Kernel<P> kTable[] = {
#if FASTATTN_HAS_SM90
      chunked<P, 64, MildBackward>("sm90", kSm90Needs),
      chunked<P, 128>("sm90_n128", kSm90Needs),
#endif
#if FASTATTN_HAS_CUDA
      chunked<P, 64>("sm80", kSm80Needs),
      {"general", kGeneralNeeds, nullptr, Serial<P>::workspace_size, Serial<P>::launch},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, run_cpu},
  };
  return kTable;
}

template <class Args, auto kCheck>
using Forward = Operation<RwkvPlan, Args, kCheck, forward_kernels>;
template <class Args, auto kCheck>
using Backward = BackwardOperation<RwkvPlan, Args, kCheck, backward_kernels>;

using Wkv6Forward = Forward<fastattn_rwkv_wkv6_forward_args, check_wkv6_forward>;
using Wkv7Forward = Forward<fastattn_rwkv_wkv7_forward_args, check_wkv7_forward>;
using Wkv6Backward = Backward<fastattn_rwkv_wkv6_backward_args, check_wkv6_backward>;
using Wkv7Backward = Backward<fastattn_rwkv_wkv7_backward_args, check_wkv7_backward>;

}  // namespace
}  // namespace fastattn::recurrence

using namespace fastattn::recurrence;

fastattn_status fastattn_recurrence_plan_create(fastattn_context context,
                                                const fastattn_recurrence_desc* desc,
                                                fastattn_plan* plan) {
  return fastattn::create_plan<RecurrencePlan>("recurrence_plan_create", context, desc, plan);
}

FASTATTN_DEFINE_OPERATION(rwkv_wkv6_forward, Wkv6Forward)
FASTATTN_DEFINE_OPERATION(rwkv_wkv6_backward, Wkv6Backward)
FASTATTN_DEFINE_OPERATION(rwkv_wkv7_forward, Wkv7Forward)
FASTATTN_DEFINE_OPERATION(rwkv_wkv7_backward, Wkv7Backward)
