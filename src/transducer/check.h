// From the C arguments to a typed problem, refusing whatever breaks a rule of transducer.h.
#pragma once

#include <fastattn/transducer.h>

#include <type_traits>

#include "core/operands.h"
#include "transducer/problem.h"

namespace fastattn::transducer {

using Desc = fastattn_transducer_desc;
template <class Args>
using ForwardOf = std::remove_cvref_t<decltype(*Args::forward)>;

JointForwardProblem check_joint_forward(const Desc& desc,
                                        const fastattn_transducer_joint_forward_args& args,
                                        Operands& operands);
JointBackwardProblem check_joint_backward(const Desc& desc,
                                          const fastattn_transducer_joint_backward_args& args,
                                          Operands& operands);

// Each of these takes the structs of either loss, RNN-T's or TDT's.
template <class Args>
LossProblem check_loss_forward(const Desc& desc, const Args& args, Operands& operands);
template <class Args>
LossProblem check_loss_backward(const Desc& desc, const ForwardOf<Args>& forward, const Args& args,
                                Operands& operands);
template <class Args>
FusedProblem check_fused_forward(const Desc& desc, const Args& args, Operands& operands);
template <class Args>
FusedProblem check_fused_backward(const Desc& desc, const ForwardOf<Args>& forward,
                                  const Args& args, Operands& operands);

inline uint64_t saved_size(const Utterances& batch, const Loss& loss) {
  return batch.capacity * (sizeof(NodeRecord) + loss.durations.count * sizeof(float));
}

}  // namespace fastattn::transducer
