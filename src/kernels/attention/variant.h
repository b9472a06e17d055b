#pragma once

#include <cstdint>

#include "kernels/attention/problem.h"

namespace fastattn::attention {

// The features that a tuned kernel is compiled with. Each has lengths, causal, window and sinks.
enum class Variant : uint8_t {
  kPlain,
  kDropout,
  kFull,  // optional dropout, masks, bias, ALiBi and softcap, and a scale of any sign
};

inline Variant variant_for(const ForwardProblem& p) {
  if (p.key_mask.data != nullptr || p.mask.data != nullptr || p.bias.data != nullptr ||
      p.alibi.data != nullptr || p.softcap > 0 || p.scale <= 0) {
    return Variant::kFull;
  }
  return p.dropout.enabled ? Variant::kDropout : Variant::kPlain;
}

}  // namespace fastattn::attention
