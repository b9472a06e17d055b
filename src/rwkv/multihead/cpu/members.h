// The CPU's verdicts on a batch.
#pragma once

#include <vector>

#include "rwkv/multihead/problem.h"

namespace fastattn::rwkv::multihead {

// Reads the offsets, lengths, slots and decays, before anything is written.
std::vector<Member> find_members(const Problem& problem, int threads);

}  // namespace fastattn::rwkv::multihead
