// From merge's C arguments to a typed problem, refusing whatever breaks a rule of attention.h.
#pragma once

#include <fastattn/attention.h>

#include "attention/merge.h"
#include "core/operands.h"

namespace fastattn::attention {

MergeProblem check_merge(const fastattn_attention_desc& desc,
                         const fastattn_attention_merge_args& args, Operands& operands);

MergeBackwardProblem check_merge_backward(const fastattn_attention_desc& desc,
                                          const fastattn_attention_merge_args& forward,
                                          const fastattn_attention_merge_backward_args& args,
                                          Operands& operands);

}  // namespace fastattn::attention
