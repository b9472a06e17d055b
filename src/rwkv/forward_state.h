// Every backward recurrence computes the states again, from the state that forward was given.
#pragma once

#include "core/error.h"
#include "core/operands.h"

namespace fastattn::rwkv {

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

}  // namespace fastattn::rwkv
