// The plan that all RWKV operations share.
#pragma once

#include <fastattn/rwkv.h>

#include "core/arguments.h"
#include "core/context.h"

namespace fastattn::rwkv {

using Desc = fastattn_rwkv_desc;

class RwkvPlan final : public PlanOf<Desc> {
 public:
  static constexpr const char* kDescription = "an RWKV plan";
  [[nodiscard]] const char* description() const override { return kDescription; }

  RwkvPlan(std::shared_ptr<Context> context, const Desc& desc) : PlanOf(std::move(context), desc) {
    check_plan_dtype(desc.dtype);
    check_reserved(desc.reserved);
  }
};

}  // namespace fastattn::rwkv
