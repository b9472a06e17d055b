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

// One GPU kernel runs at memory speed on any layout, so there is no tuned tier above it.
KernelTable<ForwardProblem> forward_kernels() {
  static constexpr Kernel<ForwardProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      {"general", FASTATTN_BACKEND_GENERAL, nullptr,
       [](const ForwardProblem& problem) { return gpu_workspace(problem.space); }, forward_gpu},
#endif
      {"cpu", FASTATTN_BACKEND_CPU, nullptr, nullptr, forward_cpu},
  };
  return kTable;
}

KernelTable<BackwardProblem> backward_kernels() {
  static constexpr Kernel<BackwardProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      {"general", FASTATTN_BACKEND_GENERAL, nullptr,
       [](const BackwardProblem& problem) { return gpu_workspace(problem.space); }, backward_gpu},
#endif
      {"cpu", FASTATTN_BACKEND_CPU, nullptr, nullptr, backward_cpu},
  };
  return kTable;
}

using Forward =
    Operation<SoftmaxPlan, fastattn_softmax_forward_args, check_forward, forward_kernels>;
using Backward =
    Operation<SoftmaxPlan, fastattn_softmax_backward_args, check_backward, backward_kernels>;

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
