// The C functions of attention.h.
#include <fastattn/attention.h>

#include "attention/check.h"
#include "attention/plan.h"
#include "attention/table.h"
#include "core/arguments.h"
#include "core/operation.h"

namespace fastattn::attention {
namespace {

struct Forward {
  using PlanType = AttentionPlan;
  using Args = fastattn_attention_forward_args;
  Args args;

  static auto kernels() { return forward_kernels(); }
  explicit Forward(const Args* given) : args(load(given, "args")) {}
  auto check(const PlanType& plan, Operands& operands) const {
    return check_forward(plan.desc(), args, operands);
  }
  [[nodiscard]] Workspace workspace() const { return {args.workspace, args.workspace_bytes}; }
};

struct Backward {
  using PlanType = AttentionPlan;
  using Args = fastattn_attention_backward_args;
  Args args;
  Forward::Args forward;

  static auto kernels() { return backward_kernels(); }
  explicit Backward(const Args* given)
      : args(load(given, "args")), forward(load(args.forward, "args->forward")) {}
  auto check(const PlanType& plan, Operands& operands) const {
    return check_backward(plan.desc(), forward, args, operands);
  }
  [[nodiscard]] Workspace workspace() const { return {args.workspace, args.workspace_bytes}; }
};

struct DropoutMask {
  using PlanType = AttentionPlan;
  using Args = fastattn_attention_dropout_mask_args;
  Args args;

  static auto kernels() { return dropout_mask_kernels(); }
  explicit DropoutMask(const Args* given) : args(load(given, "args")) {}
  auto check(const PlanType& /*plan*/, Operands& operands) const {
    return check_dropout_mask(args, operands);
  }
  static Workspace workspace() { return {}; }
};

}  // namespace
}  // namespace fastattn::attention

using namespace fastattn;
using namespace fastattn::attention;

fastattn_status fastattn_attention_plan_create(fastattn_context context,
                                               const fastattn_attention_desc* desc,
                                               fastattn_plan* plan) {
  return guarded("attention_plan_create", [&] {
    const auto parent = resolve<Context>(context, "context");
    fastattn_plan& handle = required(plan, "plan");
    publish(std::make_shared<AttentionPlan>(parent, load(desc, "desc")), handle);
  });
}

fastattn_status fastattn_attention_forward(fastattn_plan plan, fastattn_stream stream,
                                           const fastattn_attention_forward_args* args) {
  return run_operation<Forward>("attention_forward", plan, stream, args);
}

fastattn_status fastattn_attention_forward_workspace_size(
    fastattn_plan plan, const fastattn_attention_forward_args* args, uint64_t* bytes) {
  return query_workspace_size<Forward>("attention_forward_workspace_size", plan, args, bytes);
}

fastattn_status fastattn_attention_forward_kernel_name(fastattn_plan plan,
                                                       const fastattn_attention_forward_args* args,
                                                       const char** name) {
  return query_kernel_name<Forward>("attention_forward_kernel_name", plan, args, name);
}

fastattn_status fastattn_attention_backward(fastattn_plan plan, fastattn_stream stream,
                                            const fastattn_attention_backward_args* args) {
  return run_operation<Backward>("attention_backward", plan, stream, args);
}

fastattn_status fastattn_attention_backward_workspace_size(
    fastattn_plan plan, const fastattn_attention_backward_args* args, uint64_t* bytes) {
  return query_workspace_size<Backward>("attention_backward_workspace_size", plan, args, bytes);
}

fastattn_status fastattn_attention_backward_kernel_name(
    fastattn_plan plan, const fastattn_attention_backward_args* args, const char** name) {
  return query_kernel_name<Backward>("attention_backward_kernel_name", plan, args, name);
}

fastattn_status fastattn_attention_dropout_mask(fastattn_plan plan, fastattn_stream stream,
                                                const fastattn_attention_dropout_mask_args* args) {
  return run_operation<DropoutMask>("attention_dropout_mask", plan, stream, args);
}
