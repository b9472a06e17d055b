// The entries of the staged operations' kernel tables. None of these needs a workspace.
#pragma once

#include "blocksparse/problem.h"
#include "core/launch.h"

namespace fastattn::blocksparse {

void product_cpu(const ProductProblem& problem, const Launch& launch);
void softmax_cpu(const SoftmaxProblem& problem, const Launch& launch);
void softmax_backward_cpu(const SoftmaxBackwardProblem& problem, const Launch& launch);
void prefix_mask_cpu(const PrefixProblem& problem, const Launch& launch);

const char* decline_mma(const ProductProblem& problem);
void product_mma(const ProductProblem& problem, const Launch& launch);
void product_general(const ProductProblem& problem, const Launch& launch);
void softmax_gpu(const SoftmaxProblem& problem, const Launch& launch);
void softmax_backward_gpu(const SoftmaxBackwardProblem& problem, const Launch& launch);
void prefix_mask_gpu(const PrefixProblem& problem, const Launch& launch);

}  // namespace fastattn::blocksparse
