// From the C arguments of WKV-6 and WKV-7 to a typed problem.
#pragma once

#include "core/operands.h"
#include "recurrence/plan.h"
#include "recurrence/problem.h"

namespace fastattn::recurrence {

Problem check_wkv6_forward(const Desc& desc, const fastattn_rwkv_wkv6_forward_args& args,
                           Operands& operands);
Problem check_wkv7_forward(const Desc& desc, const fastattn_rwkv_wkv7_forward_args& args,
                           Operands& operands);
BackwardProblem check_wkv6_backward(const Desc& desc,
                                    const fastattn_rwkv_wkv6_forward_args& forward,
                                    const fastattn_rwkv_wkv6_backward_args& args,
                                    Operands& operands);
BackwardProblem check_wkv7_backward(const Desc& desc,
                                    const fastattn_rwkv_wkv7_forward_args& forward,
                                    const fastattn_rwkv_wkv7_backward_args& args,
                                    Operands& operands);

}  // namespace fastattn::recurrence
