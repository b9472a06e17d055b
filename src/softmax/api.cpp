// The C functions of softmax.h.
#include <fastattn/softmax.h>

#include "core/operation.h"
#include "softmax/check.h"
#include "softmax/kernels.h"

namespace fastattn::softmax {
namespace {

class SoftmaxPlan final : public PlanOf<fastattn_softmax_desc> {
 public:
  static constexpr const char* kDescription = "a softmax plan";
  [[nodiscard]] const char* description() const override { return kDescription; }

  SoftmaxPlan(std::shared_ptr<Context> context, const fastattn_softmax_desc& desc)
      : PlanOf(std::move(context), desc) {
    check_plan_dtype(desc.dtype);
    load_flag(desc.causal, "causal");
  }
};

using Forward = Operation<SoftmaxPlan, fastattn_softmax_forward_args, check_forward,
                          FASTATTN_SINGLE_TIER(ForwardProblem, forward_cpu,
                                               gpu_workspace<ForwardProblem>, forward_gpu)>;
using Backward = Operation<SoftmaxPlan, fastattn_softmax_backward_args, check_backward,
                           FASTATTN_SINGLE_TIER(BackwardProblem, backward_cpu,
                                                gpu_workspace<BackwardProblem>, backward_gpu)>;

}  // namespace
}  // namespace fastattn::softmax

using namespace fastattn;
using namespace fastattn::softmax;

fastattn_status fastattn_softmax_plan_create(fastattn_context context,
                                             const fastattn_softmax_desc* desc,
                                             fastattn_plan* plan) {
  return create_plan<SoftmaxPlan>("softmax_plan_create", context, desc, plan);
}

FASTATTN_DEFINE_OPERATION(softmax_forward, Forward)
FASTATTN_DEFINE_OPERATION(softmax_backward, Backward)
