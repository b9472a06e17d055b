// Attention's plan, and the way from the C arguments to a typed problem, refusing whatever breaks a
// rule of attention.h.
#pragma once

#include <fastattn/attention.h>

#include <memory>

#include "attention/problem.h"
#include "core/context.h"
#include "core/operands.h"

namespace fastattn::attention {

// q's axes, but for the last.
struct QueryExtents {
  bool ragged;
  int32_t batch, tokens, heads;
};

struct CacheExtents {
  int32_t page_count, page_size;
};

// A tensor whose type and last axis the plan sets.
void check_features(const fastattn_attention_desc& desc, const Operand& tensor);

inline int32_t value_dim_of(const fastattn_attention_desc& desc) {
  return desc.head_dim_v != 0 ? desc.head_dim_v : desc.head_dim;
}
void check_value_dim(const fastattn_attention_desc& desc, const Operand& tensor);

// A tensor, which may be absent, with the type and shape of `like` but for Dv in place of D.
void check_values(const fastattn_attention_desc& desc, const Operand& values, const Operand& like);

// They have the plan's type, unless they are `float8` caches.
void check_keys_and_values(const fastattn_attention_desc& desc, const Operand& k, const Operand& v,
                           bool float8);

// k_scale or v_scale, which may be absent.
Strided<const float> check_cache_scale(const Operand& scale, const Operand& cache);

// The rank and the first two axes of k_cache.
CacheExtents check_cache(const Operand& cache);

// A tensor with a float for each query and head, which may be absent.
Rows check_lse(const Operand& lse, const QueryExtents& extents);

ForwardProblem check_forward(const fastattn_attention_desc& desc,
                             const fastattn_attention_forward_args& args, Operands& operands);

ForwardProblem check_paged(const fastattn_attention_desc& desc,
                           const fastattn_attention_paged_args& paged, Operands& operands);

BackwardProblem check_backward(const fastattn_attention_desc& desc,
                               const fastattn_attention_forward_args& forward,
                               const fastattn_attention_backward_args& args, Operands& operands);

DropoutMaskProblem check_dropout_mask(const fastattn_attention_dropout_mask_args& args,
                                      Operands& operands);

class AttentionPlan final : public PlanOf<fastattn_attention_desc> {
 public:
  static constexpr const char* kDescription = "an attention plan";
  [[nodiscard]] const char* description() const override { return kDescription; }

  AttentionPlan(std::shared_ptr<Context> context, const fastattn_attention_desc& desc);
};

}  // namespace fastattn::attention
