// Rotary position embeddings: the checked call, what cache_append shares of it, and the kernels.
#pragma once

#include <fastattn/attention.h>

#include <cstdint>

#include "attention/indices.h"
#include "core/launch.h"
#include "core/operands.h"
#include "core/portable.h"
#include "core/views.h"

namespace fastattn::attention {

// All zeros rotates nothing.
struct Rotation {
  StridedMatrix cos, sin;  // [position, pair]
  Indices positions;
  int32_t pairs;  // R / 2
  bool interleaved, inverse;

  [[nodiscard]] FASTATTN_PORTABLE int64_t position(int batch, int token) const {
    return positions.data != nullptr ? positions.at(batch, token) : token;
  }
};

// No product fuses with a sum, so that every kernel gives the same bits.
FASTATTN_PORTABLE void rotate_pair(float& x1, float& x2, float cos, float sin) {
#ifdef __CUDA_ARCH__
  const float cos1 = __fmul_rn(x1, cos), sin1 = __fmul_rn(x1, sin);
  const float cos2 = __fmul_rn(x2, cos), sin2 = __fmul_rn(x2, sin);
#else
  const float cos1 = x1 * cos, sin1 = x1 * sin, cos2 = x2 * cos, sin2 = x2 * sin;
#endif
  x1 = cos1 - sin2;
  x2 = sin1 + cos2;
}

// Ragged input is one sequence.
struct RotaryProblem {
  fastattn_dtype dtype;
  int32_t batch, tokens, heads, head_dim;
  Rows x, out;
  Rotation rotation;

  [[nodiscard]] bool in_place() const { return x.data == out.data; }
};

void rotary_cpu(const RotaryProblem& problem, const Launch& launch);
void rotary_gpu(const RotaryProblem& problem, const Launch& launch);

// The caller has checked the shape of `positions`, which may be absent.
Rotation check_rotation(const fastattn_attention_desc& desc, const Operand& cos, const Operand& sin,
                        const Operand& positions);

RotaryProblem check_rotary(const fastattn_attention_desc& desc,
                           const fastattn_attention_rotary_args& args, Operands& operands);

}  // namespace fastattn::attention
