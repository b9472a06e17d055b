// From the C arguments to typed problems, refusing whatever breaks a rule of blocksparse.h.
#pragma once

#include <fastattn/blocksparse.h>

#include "blocksparse/problem.h"
#include "core/operands.h"

namespace fastattn::blocksparse {

// What a plan knows.
struct Config {
  BlockLayout layout;
  int32_t heads, kv_heads;  // of the layout: both 1 if it is shared
  int32_t blocks, fewest_blocks;
  const GatherTables* gather;  // null on the CPU
};

void require_floating(const Operand& tensor);
void require_heads(const Config& config, const char* name, int64_t heads);
int32_t check_head_dim(const Operand& dense, int32_t limit);
BitMask check_mask(const Config& config, const Operand& mask, int32_t heads);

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

}  // namespace fastattn::blocksparse
