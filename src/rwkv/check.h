// From the C arguments to a typed problem, refusing whatever breaks a rule of rwkv.h.
#pragma once

#include <fastattn/rwkv.h>

#include "core/operands.h"
#include "recurrence/plan.h"
#include "rwkv/blocks7/problem.h"
#include "rwkv/problem.h"

namespace fastattn::rwkv {

using recurrence::Desc;

WkvProblem check_wkv4_forward(const Desc& desc, const fastattn_rwkv_wkv4_forward_args& args,
                              Operands& operands);
WkvBackwardProblem check_wkv4_backward(const Desc& desc,
                                       const fastattn_rwkv_wkv4_forward_args& forward,
                                       const fastattn_rwkv_wkv4_backward_args& args,
                                       Operands& operands);
QuantizeProblem check_quantize(const Desc& desc, const fastattn_rwkv_quantize_args& args,
                               Operands& operands);
GemmProblem check_gemm(const Desc& desc, const fastattn_rwkv_gemm_args& args, Operands& operands);
HeadProblem check_head(const Desc& desc, const fastattn_rwkv_head_args& args, Operands& operands);

// `rank` is x's in a padded batch, which tells _one from _seq.
Mm8Problem check_mm8(int rank, const Desc& desc, const fastattn_rwkv_mm8_seq_args& args,
                     Operands& operands);
AttProblem check_att(int rank, const Desc& desc, const fastattn_rwkv_att_seq_args& args,
                     Operands& operands);
FfnProblem check_ffn(int rank, const Desc& desc, const fastattn_rwkv_ffn_seq_args& args,
                     Operands& operands);

Att7Problem check_att7(int rank, const Desc& desc, const fastattn_rwkv_att7_seq_args& args,
                       Operands& operands);
Ffn7Problem check_ffn7(int rank, const Desc& desc, const fastattn_rwkv_ffn7_seq_args& args,
                       Operands& operands);

}  // namespace fastattn::rwkv
