// The GPU's search for sequences that name the same row of a pool.
#pragma once

#include <cstdint>

#include "core/views.h"

namespace fastattn::recurrence {

// Whether another sequence has b's slot. The whole block calls it, with the same arguments.
__device__ inline bool shares_slot(Strided<const int32_t> slots, int count, int b) {
  if (slots.data == nullptr || count < 2) return false;
  const int32_t own = slots[b];
  bool found = false;
  for (auto other = static_cast<int>(threadIdx.x); other < count;
       other += static_cast<int>(blockDim.x)) {
    found |= slots[other] == own && other != b;
  }
  return __syncthreads_or(found && own >= 0 ? 1 : 0) != 0;
}

}  // namespace fastattn::recurrence
