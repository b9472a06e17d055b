// The C functions of WKV-6 and WKV-7, and the plan of recurrence.h.
#include "core/operation.h"
#include "recurrence/check.h"
#include "recurrence/kernels.h"

namespace fastattn::recurrence {
namespace {

template <class P>
KernelTable<P> kernels() {
  static constexpr Kernel<P> kTable[] = {
#if FASTATTN_HAS_CUDA
      {"sm80", kSm80Needs, Chunked<P>::decline, Chunked<P>::workspace_size, Chunked<P>::launch},
      {"general", kGeneralNeeds, nullptr, Serial<P>::workspace_size, Serial<P>::launch},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, run_cpu},
  };
  return kTable;
}

template <class Args, auto kCheck>
using Forward = Operation<RwkvPlan, Args, kCheck, kernels<Problem>>;
template <class Args, auto kCheck>
using Backward = BackwardOperation<RwkvPlan, Args, kCheck, kernels<BackwardProblem>>;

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
