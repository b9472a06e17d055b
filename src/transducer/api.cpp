// The C functions of transducer.h.
#include <fastattn/transducer.h>

#include "core/operation.h"
#include "core/tensor.h"
#include "transducer/check.h"
#include "transducer/cpu/kernels.h"
#include "transducer/cuda/kernels.h"

namespace fastattn::transducer {
namespace {

class TransducerPlan final : public PlanOf<Desc> {
 public:
  static constexpr const char* kDescription = "a transducer plan";
  [[nodiscard]] const char* description() const override { return kDescription; }

  TransducerPlan(std::shared_ptr<Context> context, const Desc& desc)
      : PlanOf(std::move(context), desc) {
    if (!is_floating(desc.dtype) || desc.dtype == FASTATTN_DTYPE_FLOAT8_E4M3)
      refuse("dtype is ", dtype_name(desc.dtype),
             ", but must be a floating type of 16 bits or more");
    if (desc.activation < FASTATTN_ACTIVATION_NONE ||
        desc.activation > FASTATTN_ACTIVATION_SIGMOID) {
      refuse("activation is ", desc.activation, ", which is not an activation");
    }
    load_flag(desc.log_probabilities, "log_probabilities");
    check_reserved(desc.reserved);
  }
};

template <bool kForward>
KernelTable<FusedProblem> fused_kernels() {
#if FASTATTN_HAS_CUDA
  constexpr auto entry = []<Products kProducts>(const char* name, Capabilities needs,
                                                Fused<kProducts>) {
    using Entry = Fused<kProducts>;
    return Kernel<FusedProblem>{name, needs, Entry::decline,
                                kForward ? Entry::forward_workspace : Entry::backward_workspace,
                                kForward ? Entry::forward : Entry::backward};
  };
#endif
  static constexpr Kernel<FusedProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      entry("sm90", kSm90Needs, Fused<Products::kWgmma>()),
      entry("sm80", kSm80Needs, Fused<Products::kMmaSync>()),
      entry("general", kGeneralNeeds, Fused<Products::kGeneral>()),
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, kForward ? fused_forward_cpu : fused_backward_cpu},
  };
  return kTable;
}

using JointForward =
    Operation<TransducerPlan, fastattn_transducer_joint_forward_args, check_joint_forward,
              FASTATTN_SINGLE_TIER(JointForwardProblem, joint_forward_cpu, joint_forward_workspace,
                                   joint_forward_gpu)>;
using JointBackward =
    Operation<TransducerPlan, fastattn_transducer_joint_backward_args, check_joint_backward,
              FASTATTN_SINGLE_TIER(JointBackwardProblem, joint_backward_cpu,
                                   joint_backward_workspace, joint_backward_gpu)>;
template <class Args>
using LossForward = Operation<TransducerPlan, Args, check_loss_forward<Args>,
                              FASTATTN_SINGLE_TIER(LossProblem, loss_forward_cpu,
                                                   loss_forward_workspace, loss_forward_gpu)>;
template <class Args>
using LossBackward =
    BackwardOperation<TransducerPlan, Args, check_loss_backward<Args>,
                      FASTATTN_SINGLE_TIER(LossProblem, loss_backward_cpu, loss_backward_workspace,
                                           loss_backward_gpu)>;
template <class Args>
using FusedForward =
    Operation<TransducerPlan, Args, check_fused_forward<Args>, fused_kernels<true>>;
template <class Args>
using FusedBackward =
    BackwardOperation<TransducerPlan, Args, check_fused_backward<Args>, fused_kernels<false>>;

template <class Op>
fastattn_status query_saved_size(const char* name, fastattn_plan plan,
                                 const typename Op::Args* args, uint64_t* bytes) {
  return query_operation<Op>(name, plan, args, [&](const Device&, const auto& problem) {
    required(bytes, "bytes") = saved_size(problem.batch, problem.loss);
  });
}

}  // namespace
}  // namespace fastattn::transducer

using namespace fastattn;
using namespace fastattn::transducer;

fastattn_status fastattn_transducer_plan_create(fastattn_context context,
                                                const fastattn_transducer_desc* desc,
                                                fastattn_plan* plan) {
  return create_plan<TransducerPlan>("transducer_plan_create", context, desc, plan);
}

FASTATTN_DEFINE_OPERATION(transducer_joint_forward, JointForward)
FASTATTN_DEFINE_OPERATION(transducer_joint_backward, JointBackward)

// Both passes of a loss, and the size of what one saves for the other.
#define FASTATTN_DEFINE_LOSS(name, Forward, Backward)                                             \
  FASTATTN_DEFINE_OPERATION(name##_forward, Forward<fastattn_##name##_forward_args>)              \
  FASTATTN_DEFINE_OPERATION(name##_backward, Backward<fastattn_##name##_backward_args>)           \
  fastattn_status fastattn_##name##_forward_saved_size(                                           \
      fastattn_plan plan, const fastattn_##name##_forward_args* args, uint64_t* bytes) {          \
    return query_saved_size<Forward<fastattn_##name##_forward_args>>(#name "_forward_saved_size", \
                                                                     plan, args, bytes);          \
  }

FASTATTN_DEFINE_LOSS(transducer_loss, LossForward, LossBackward)
FASTATTN_DEFINE_LOSS(transducer_joint_loss, FusedForward, FusedBackward)
FASTATTN_DEFINE_LOSS(transducer_tdt_loss, LossForward, LossBackward)
FASTATTN_DEFINE_LOSS(transducer_tdt_joint_loss, FusedForward, FusedBackward)
