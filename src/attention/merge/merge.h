// Merging two partial results: the checked calls, a row's arithmetic, and the kernels.
#pragma once

#include <fastattn/attention.h>
#include <fastattn/core.h>

#include <cmath>
#include <cstdint>
#include <limits>

#include "core/launch.h"
#include "core/operands.h"
#include "core/portable.h"
#include "core/views.h"

namespace fastattn::attention {

// A result of attention, or its gradient.
struct Partial {
  Rows out;
  fastattn_dtype dtype;  // of out
  Rows lse;              // float
};

struct MergeInputs {
  int32_t batch, tokens, heads, head_dim;  // a ragged batch counts as one sequence
  Partial a, b;
};

struct MergeProblem : MergeInputs {
  Partial merged;  // may be `a`; its lse is optional
};

struct MergeBackwardProblem : MergeInputs {
  Partial dmerged;  // its lse is optional
  Partial da, db;
};

// One part's share of a row.
struct Share {
  bool ignored;  // its lse is -inf
  float weight;

  // A select, because an ignored part may hold NaN.
  [[nodiscard]] FASTATTN_PORTABLE float of(float value) const {
    return ignored ? 0 : weight * value;
  }
};

struct MergedRow {
  Share a, b;
  float lse;

  // `difference` is dot(dout, out_a - out_b), which counts only if neither part is ignored.
  [[nodiscard]] FASTATTN_PORTABLE float dlse_a(float dlse, float difference) const {
    return a.of(dlse + b.of(difference));
  }
  [[nodiscard]] FASTATTN_PORTABLE float dlse_b(float dlse, float difference) const {
    return b.of(dlse - a.of(difference));
  }
};

// The weights come from the difference, not from the rounded lse, so they sum to 1 at any size.
FASTATTN_PORTABLE MergedRow merge_row(float lse_a, float lse_b) {
  constexpr float kEmpty = -std::numeric_limits<float>::infinity();
  const bool empty_a = lse_a == kEmpty, empty_b = lse_b == kEmpty, a_leads = lse_a >= lse_b;
  const float ratio = empty_a && empty_b ? 0 : expf(-fabsf(lse_a - lse_b));
  const float larger = 1 / (1 + ratio), smaller = ratio * larger;
  return {{empty_a, a_leads ? larger : smaller},
          {empty_b, a_leads ? smaller : larger},
          (a_leads ? lse_a : lse_b) + log1pf(ratio)};
}

void merge_cpu(const MergeProblem& problem, const Launch& launch);
void merge_backward_cpu(const MergeBackwardProblem& problem, const Launch& launch);
void merge_gpu(const MergeProblem& problem, const Launch& launch);
void merge_backward_gpu(const MergeBackwardProblem& problem, const Launch& launch);

MergeProblem check_merge(const fastattn_attention_desc& desc,
                         const fastattn_attention_merge_args& args, Operands& operands);

MergeBackwardProblem check_merge_backward(const fastattn_attention_desc& desc,
                                          const fastattn_attention_merge_args& forward,
                                          const fastattn_attention_merge_backward_args& args,
                                          Operands& operands);

}  // namespace fastattn::attention
