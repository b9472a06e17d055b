// Sequences that name the same row of a pool. All of them are faulty, and the row stays as it was.
#pragma once

#include <cstdint>
#include <vector>

#include "core/views.h"

namespace fastattn::recurrence {

// For each sequence, whether another has its slot. `slots` is on the host, or absent.
std::vector<bool> find_shared_slots(Strided<const int32_t> slots, int32_t count);

}  // namespace fastattn::recurrence
