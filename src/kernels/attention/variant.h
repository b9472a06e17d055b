#pragma once

#include <cstdint>

#include "kernels/attention/problem.h"

namespace fastattn::attention {

// The features that a tuned kernel is compiled with. Each has lengths, causal and window.
enum class Variant : uint8_t {
  kPlain,
  kDropout,
  kFull,  // optional dropout, key mask, bias and softcap, and a scale of any sign
};

inline Variant variant_for(const ForwardProblem& p) {
  if (p.key_mask.data != nullptr || p.bias.data != nullptr || p.softcap > 0 || p.scale <= 0) {
    return Variant::kFull;
  }
  return p.dropout.enabled ? Variant::kDropout : Variant::kPlain;
}

}  // namespace fastattn::attention
