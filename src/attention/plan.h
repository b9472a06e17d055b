#pragma once

#include <fastattn/attention.h>

#include <memory>

#include "core/context.h"

namespace fastattn::attention {

class AttentionPlan final : public Plan {
 public:
  static constexpr const char* kDescription = "an attention plan";
  [[nodiscard]] const char* description() const override { return kDescription; }

  // Refuses a bad descriptor.
  AttentionPlan(std::shared_ptr<Context> context, const fastattn_attention_desc& desc);
  [[nodiscard]] const fastattn_attention_desc& desc() const { return desc_; }

 private:
  fastattn_attention_desc desc_;
};

}  // namespace fastattn::attention
