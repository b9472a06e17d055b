// From the C arguments to typed problems, refusing whatever breaks a rule of blocksparse.h.
#pragma once

#include <fastattn/blocksparse.h>

#include "blocksparse/problem.h"
#include "core/operands.h"
#include "kernels/attention/problem.h"

namespace fastattn::blocksparse {

// What a plan knows.
struct Config {
  BlockLayout layout;
  int32_t heads, kv_heads;  // of the layout: both 1 if it is shared
  int32_t blocks, fewest_blocks;
  const GatherTables* gather;  // null on the CPU
};

// A required tensor that is in host memory whatever the context's device.
Operand host_operand(const char* name, const fastattn_tensor& tensor, Access access);
// Bytes [heads, nq, nk] in host memory.
Operand layout_operand(const fastattn_tensor& layout, Access access);

ProductProblem check_nt(const Config& config, const fastattn_blocksparse_nt_args& args,
                        Operands& operands);
ProductProblem check_nn(const Config& config, const fastattn_blocksparse_nn_args& args,
                        Operands& operands);
ProductProblem check_tn(const Config& config, const fastattn_blocksparse_tn_args& args,
                        Operands& operands);

SoftmaxProblem check_softmax_forward(const Config& config,
                                     const fastattn_blocksparse_softmax_forward_args& args,
                                     Operands& operands);
SoftmaxBackwardProblem check_softmax_backward(
    const Config& config, const fastattn_blocksparse_softmax_backward_args& args,
    Operands& operands);
PrefixProblem check_prefix_mask(const Config& config,
                                const fastattn_blocksparse_prefix_mask_args& args,
                                Operands& operands);

attention::ForwardProblem check_attention_forward(
    const Config& config, const fastattn_blocksparse_attention_forward_args& args,
    Operands& operands);
attention::BackwardProblem check_attention_backward(
    const Config& config, const fastattn_blocksparse_attention_forward_args& forward,
    const fastattn_blocksparse_attention_backward_args& args, Operands& operands);

}  // namespace fastattn::blocksparse
