#pragma once

#include "core/kernel_table.h"
#include "kernels/attention/problem.h"

namespace fastattn::blocksparse {

KernelTable<attention::ForwardProblem> forward_kernels();
KernelTable<attention::BackwardProblem> backward_kernels();

}  // namespace fastattn::blocksparse
