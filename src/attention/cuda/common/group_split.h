// Under GQA, backward has a block for each tile of each key head, which may be too few. So a key
// head's group of query heads is split into parts, each with a dk and a dv of its own.
#pragma once

#include "attention/problem.h"
#include "core/workspace.h"

namespace fastattn::attention {

// The count of parts that should be fastest, for blocks that take `keys` keys, in steps of
// `queries`, and of which `resident` share a multiprocessor.
int32_t count_group_parts(const BackwardProblem& problem, int queries, int keys, int resident);

// The problem with a key head for each part. Its k and v are still those of the call, and with
// several parts its dk and dv are contiguous in the workspace.
BackwardProblem split_groups(const BackwardProblem& problem, int32_t parts,
                             WorkspaceCutter& cutter);

}  // namespace fastattn::attention
