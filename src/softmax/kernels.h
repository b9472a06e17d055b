// The softmax kernels. Each accepts every valid call.
#pragma once

#include "core/launch.h"
#include "softmax/problem.h"

namespace fastattn::softmax {

void forward_cpu(const ForwardProblem& problem, const Launch& launch);
void backward_cpu(const BackwardProblem& problem, const Launch& launch);

uint64_t gpu_workspace(const RowSpace& space);
void forward_gpu(const ForwardProblem& problem, const Launch& launch);
void backward_gpu(const BackwardProblem& problem, const Launch& launch);

}  // namespace fastattn::softmax
