// The recurrences' plans, of which WKV shares one with RWKV, and their rules for a state.
#pragma once

#include <fastattn/recurrence.h>
#include <fastattn/rwkv.h>

#include "core/arguments.h"
#include "core/context.h"
#include "core/error.h"
#include "core/operands.h"

namespace fastattn::recurrence {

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

class RecurrencePlan final : public PlanOf<fastattn_recurrence_desc> {
 public:
  static constexpr const char* kDescription = "a recurrence plan";
  [[nodiscard]] const char* description() const override { return kDescription; }

  RecurrencePlan(std::shared_ptr<Context> context, const fastattn_recurrence_desc& desc)
      : PlanOf(std::move(context), desc) {
    check_plan_dtype(desc.dtype);
    check_reserved(desc.reserved);
  }
};

// Every backward recurrence computes the states again, from the state that forward was given.

inline void require_no_slots(const fastattn_tensor& slots) {
  Operand("slots", slots).require_absent("forward has overwritten the pool's states");
}

inline void require_state_kept(const Operand& before, const Operand& after) {
  const void* const data = before ? before.tensor().data : nullptr;
  if (data != nullptr && after && after.tensor().data == data) {
    refuse(after.name(), " is the same memory as ", before.name(),
           ", which backward needs as it was before forward");
  }
}

}  // namespace fastattn::recurrence
