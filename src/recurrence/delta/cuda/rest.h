// What the chunked kernels leave to the token-by-token ones.
#pragma once

#include "recurrence/cuda/division.h"
#include "recurrence/delta/problem.h"

namespace fastattn::recurrence {

struct Rest {
  bool only;              // false: the chunked kernels have not run, and everything is left
  const bool* overflows;  // [B, Hv], or null: the heads that met the end of float16's range
  States kept;            // by sequence, the states that have been replaced in place, or null

  // Whether any of `count` value heads is left, from `first` of [B, Hv] on.
  [[nodiscard]] FASTATTN_PORTABLE bool has(int first, int count) const {
    bool found = !only;
    for (int i = 0; overflows != nullptr && i < count; ++i) found |= overflows[first + i];
    return found;
  }
};

// Computes those heads again, fills the rows that have no token, and records the batch's first
// fault. The division has nothing split. Without a launch it only measures the scratch memory.
void finish_serially(const DeltaProblem& problem, const Division& division, const Rest& rest,
                     WorkspaceCutter& scratch, const Launch* launch);
void finish_serially(const DeltaBackwardProblem& problem, const Division& division,
                     const Rest& rest, WorkspaceCutter& scratch, const Launch* launch);

}  // namespace fastattn::recurrence
