// The C functions of attention.h.
#include <fastattn/attention.h>

#include "attention/cache/append.h"
#include "attention/check.h"
#include "attention/merge/merge.h"
#include "attention/rotary/rotary.h"
#include "attention/table.h"
#include "core/arguments.h"
#include "core/operation.h"

namespace fastattn::attention {
namespace {

using Forward =
    Operation<AttentionPlan, fastattn_attention_forward_args, check_forward, forward_kernels>;

using Backward = BackwardOperation<AttentionPlan, fastattn_attention_backward_args, check_backward,
                                   backward_kernels>;

using Merge = Operation<AttentionPlan, fastattn_attention_merge_args, check_merge,
                        FASTATTN_SINGLE_TIER(MergeProblem, merge_cpu, nullptr, merge_gpu)>;

using MergeBackward =
    BackwardOperation<AttentionPlan, fastattn_attention_merge_backward_args, check_merge_backward,
                      FASTATTN_SINGLE_TIER(MergeBackwardProblem, merge_backward_cpu, nullptr,
                                           merge_backward_gpu)>;

using Paged = Operation<AttentionPlan, fastattn_attention_paged_args, check_paged, paged_kernels>;

using CacheAppend =
    Operation<AttentionPlan, fastattn_attention_cache_append_args, check_cache_append,
              FASTATTN_SINGLE_TIER(CacheAppendProblem, cache_append_cpu, cache_append_workspace,
                                   cache_append_gpu)>;

using Rotary = Operation<AttentionPlan, fastattn_attention_rotary_args, check_rotary,
                         FASTATTN_SINGLE_TIER(RotaryProblem, rotary_cpu, nullptr, rotary_gpu)>;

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
  return create_plan<AttentionPlan>("attention_plan_create", context, desc, plan);
}

FASTATTN_DEFINE_OPERATION(attention_forward, Forward)
FASTATTN_DEFINE_OPERATION(attention_backward, Backward)
FASTATTN_DEFINE_OPERATION(attention_merge, Merge)
FASTATTN_DEFINE_OPERATION(attention_merge_backward, MergeBackward)
FASTATTN_DEFINE_OPERATION(attention_paged, Paged)
FASTATTN_DEFINE_OPERATION(attention_cache_append, CacheAppend)
FASTATTN_DEFINE_OPERATION(attention_rotary, Rotary)

fastattn_status fastattn_attention_dropout_mask(fastattn_plan plan, fastattn_stream stream,
                                                const fastattn_attention_dropout_mask_args* args) {
  return run_operation<DropoutMask>("attention_dropout_mask", plan, stream, args);
}
