// The CPU's verdicts on a batch.
#pragma once

#include <vector>

#include "recurrence/problem.h"

namespace fastattn::recurrence {

// Reads the offsets, lengths, slots and decays, before anything is written.
std::vector<Member> find_members(const Problem& problem, int threads);

}  // namespace fastattn::recurrence
