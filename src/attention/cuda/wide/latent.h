// Hopper's forward kernel for a latent cache, whose values are the first channels of its keys.
#pragma once

#include "attention/cuda/shapes.h"
#include "attention/problem.h"

namespace fastattn::attention {

struct ForwardSm90Latent : ForwardSm90Wide {};

inline bool is_latent(const ForwardProblem& p) {
  return p.v.data == p.k.data && p.v.batch_stride == p.k.batch_stride &&
         p.v.token_stride == p.k.token_stride && p.v.head_stride == p.k.head_stride &&
         p.value_dim <= p.head_dim;
}

inline const char* decline_latent(const ForwardProblem& p) {
  if (p.pages.entries == nullptr || !is_latent(p)) return "the keys are no latent cache";
  return p.features() == kPlain ? nullptr : "the kernel is for other features";
}

}  // namespace fastattn::attention
