#pragma once

#include <cstdint>

#include "attention/problem.h"

namespace fastattn::attention {

// The features that a tuned kernel is compiled with. Each has lengths, causal, window and sinks.
enum class Variant : uint8_t {
  kPlain,
  kDropout,
  kFull,  // optional dropout, masks, bias, ALiBi and softcap, and a scale of any sign
  kBias,  // a chunked bias and nothing else, which kFull also takes
};

FASTATTN_PORTABLE constexpr bool may_drop(Variant variant) {
  return variant == Variant::kDropout || variant == Variant::kFull;
}
FASTATTN_PORTABLE constexpr bool may_add_bias(Variant variant) { return variant >= Variant::kFull; }

// For a kernel that is built for variants up to `richest`.
inline Variant variant_for(const ForwardProblem& p, Variant richest) {
  const bool others = p.key_mask.data != nullptr || p.mask.data != nullptr ||
                      p.alibi.data != nullptr || p.softcap > 0;
  if (richest == Variant::kBias && p.has_chunked_bias() && !others && !p.dropout.enabled)
    return Variant::kBias;
  // The others apply the scale with the exponential, as a positive and finite factor.
  if (others || p.bias.data != nullptr || p.scale <= 0 || p.scale > 1e38F) return Variant::kFull;
  return p.dropout.enabled ? Variant::kDropout : Variant::kPlain;
}

}  // namespace fastattn::attention
