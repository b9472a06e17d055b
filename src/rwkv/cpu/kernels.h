// The CPU backend's RWKV. It accepts every valid call and needs no workspace.
#pragma once

#include "core/launch.h"
#include "rwkv/problem.h"

namespace fastattn::rwkv {

void run_cpu(const WkvProblem& problem, const Launch& launch);
void run_cpu(const WkvBackwardProblem& problem, const Launch& launch);
void run_cpu(const QuantizeProblem& problem, const Launch& launch);
void run_cpu(const Mm8Problem& problem, const Launch& launch);
void run_cpu(const GemmProblem& problem, const Launch& launch);
void run_cpu(const AttProblem& problem, const Launch& launch);
void run_cpu(const FfnProblem& problem, const Launch& launch);
void run_cpu(const HeadProblem& problem, const Launch& launch);

}  // namespace fastattn::rwkv
