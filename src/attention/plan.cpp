#include "attention/plan.h"

#include "core/arguments.h"
#include "kernels/attention/problem.h"

namespace fastattn::attention {

AttentionPlan::AttentionPlan(std::shared_ptr<Context> context, const fastattn_attention_desc& desc)
    : PlanOf(std::move(context), desc) {
  check_plan_dtype(desc.dtype);
  if (desc.head_dim < 1 || desc.head_dim > kMaxHeadDim) {
    refuse("head_dim is ", desc.head_dim, ", outside 1 to ", kMaxHeadDim);
  }
  load_flag(desc.causal, "causal");
  if (desc.diagonal != FASTATTN_DIAGONAL_END && desc.diagonal != FASTATTN_DIAGONAL_START) {
    refuse("diagonal is ", desc.diagonal, ", but must be FASTATTN_DIAGONAL_END or _START");
  }
}

}  // namespace fastattn::attention
