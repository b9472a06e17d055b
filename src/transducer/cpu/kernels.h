// The CPU backend's transducer. It accepts every valid call and needs no workspace.
#pragma once

#include "core/launch.h"
#include "transducer/problem.h"

namespace fastattn::transducer {

void joint_forward_cpu(const JointForwardProblem& problem, const Launch& launch);
void joint_backward_cpu(const JointBackwardProblem& problem, const Launch& launch);
void loss_forward_cpu(const LossProblem& problem, const Launch& launch);
void loss_backward_cpu(const LossProblem& problem, const Launch& launch);
void fused_forward_cpu(const FusedProblem& problem, const Launch& launch);
void fused_backward_cpu(const FusedProblem& problem, const Launch& launch);

}  // namespace fastattn::transducer
