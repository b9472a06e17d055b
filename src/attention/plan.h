#pragma once

#include <fastattn/attention.h>

#include <memory>

#include "core/context.h"

namespace fastattn::attention {

class AttentionPlan final : public PlanOf<fastattn_attention_desc> {
 public:
  static constexpr const char* kDescription = "an attention plan";
  [[nodiscard]] const char* description() const override { return kDescription; }

  AttentionPlan(std::shared_ptr<Context> context, const fastattn_attention_desc& desc);
};

}  // namespace fastattn::attention
