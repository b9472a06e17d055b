// From the C arguments to a typed problem, refusing whatever breaks a rule of transducer.h.
#pragma once

#include <fastattn/transducer.h>

#include "core/operands.h"
#include "transducer/problem.h"

namespace fastattn::transducer {

using Desc = fastattn_transducer_desc;

JointForwardProblem check_joint_forward(const Desc& desc,
                                        const fastattn_transducer_joint_forward_args& args,
                                        Operands& operands);
JointBackwardProblem check_joint_backward(const Desc& desc,
                                          const fastattn_transducer_joint_backward_args& args,
                                          Operands& operands);
LossProblem check_loss_forward(const Desc& desc, const fastattn_transducer_loss_forward_args& args,
                               Operands& operands);
LossProblem check_loss_backward(const Desc& desc,
                                const fastattn_transducer_loss_forward_args& forward,
                                const fastattn_transducer_loss_backward_args& args,
                                Operands& operands);
FusedProblem check_fused_forward(const Desc& desc,
                                 const fastattn_transducer_joint_loss_forward_args& args,
                                 Operands& operands);
FusedProblem check_fused_backward(const Desc& desc,
                                  const fastattn_transducer_joint_loss_forward_args& forward,
                                  const fastattn_transducer_joint_loss_backward_args& args,
                                  Operands& operands);

inline uint64_t saved_size(const Utterances& batch) { return batch.capacity * sizeof(NodeRecord); }

}  // namespace fastattn::transducer
