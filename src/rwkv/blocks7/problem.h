// Checked calls of RWKV-7's blocks. A ragged batch's Tokens have a batch stride of 0, and count
// tokens from the tensor's start.
#pragma once

#include "recurrence/problem.h"
#include "rwkv/problem.h"

namespace fastattn::rwkv {

inline constexpr float kGroupNormEpsilon = 64e-5F;
inline constexpr float kSmallestKeyNorm = 1e-12F;
inline constexpr float kLowestLogDecay = -0.60653066F;  // -exp(-0.5)

// Indices of att7's mixtures.
inline constexpr int kMixR = 0, kMixK = 1, kMixV = 2, kMixW = 3, kMixA = 4, kMixG = 5;

struct Shift7 : Norm {
  recurrence::Batch batch;
};

// bias + activation(mixture . down) . up
struct LowRank {
  Weight down, up;
  Strided<const float> bias;  // absent for the gate
};

// Indices of the low-rank pairs, and the mixture that each reads.
inline constexpr int kDecayPair = 0, kRatePair = 1, kGatePair = 2, kValuePair = 3, kPairs = 4;
FASTATTN_PORTABLE constexpr int mix_of_pair(int pair) {
  return pair == kValuePair ? kMixV : kMixW + pair;
}

struct Att7Problem {
  Shift7 shift;
  Weight receptance, key, value, output;
  LowRank pairs[kPairs];  // without v_first, the value's has rank 0 and no data
  int32_t heads, size;
  Strided<const float> k_k, k_a, ln_x_weight, ln_x_bias;
  StridedMatrix r_k;  // FLOAT32 [H, N]
  Tokens v_first, v_first_out, out;
  recurrence::States state_in, state_out;  // with slots, both the pool

  [[nodiscard]] FASTATTN_PORTABLE int32_t width() const { return heads * size; }
};

struct Ffn7Problem {
  Shift7 shift;
  Weight key, value;
  Tokens out;
};

}  // namespace fastattn::rwkv
