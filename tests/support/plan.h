// Creating a plan of any family.
#pragma once

#include "support/device.h"

namespace fastattn::test {

template <class Create, class Desc>
OwnedPlan owned_plan(Create create, fastattn_context context, const Desc& desc) {
  fastattn_plan plan = nullptr;
  require(create(context, &desc, &plan));
  return {plan, fastattn_plan_destroy};
}

}  // namespace fastattn::test
