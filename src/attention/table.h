#pragma once

#include "attention/problem.h"
#include "core/kernel_table.h"

namespace fastattn::attention {

KernelTable<ForwardProblem> forward_kernels();
KernelTable<ForwardProblem> paged_kernels();
KernelTable<BackwardProblem> backward_kernels();
KernelTable<DropoutMaskProblem> dropout_mask_kernels();

}  // namespace fastattn::attention
