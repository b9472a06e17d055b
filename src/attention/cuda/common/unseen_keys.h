// Keys that a block mask hides from every query may hold NaN, and a product would spread that even
// at a weight of 0. A kernel that does not skip all of them gets copies of K and V with zeros
// there.
#pragma once

#include "attention/problem.h"
#include "core/kernel_table.h"
#include "core/workspace.h"

namespace fastattn::attention {

struct KeyCopies {
  Rows k, v;
};

// Nothing, without a block mask.
KeyCopies take_key_copies(const ForwardProblem& problem, WorkspaceCutter& cutter);
void copy_seen_keys(const ForwardProblem& problem, const KeyCopies& copies, void* stream);

// Wraps a kernel's functions. kSkipsUnseen(problem), if given, says that it needs no copies.
template <class Problem, auto kWorkspaceSize, auto kLaunch, auto kSkipsUnseen = nullptr>
struct WithSeenKeys {
  static uint64_t workspace_size(const Problem& problem) {
    WorkspaceCutter cutter(nullptr);
    take_key_copies(problem, cutter);
    return cutter.bytes() + kWorkspaceSize(problem);
  }

  static void launch(const Problem& problem, const Launch& given) {
    if (!problem.has(kBlockMask)) return kLaunch(problem, given);
    if constexpr (!std::is_null_pointer_v<decltype(kSkipsUnseen)>) {
      if (kSkipsUnseen(problem)) return kLaunch(problem, given);
    }
    WorkspaceCutter cutter(given.workspace);
    const KeyCopies copies = take_key_copies(problem, cutter);
    copy_seen_keys(problem, copies, given.stream);
    Problem seen = problem;
    seen.k = copies.k, seen.v = copies.v;
    Launch rest = given;
    rest.workspace = static_cast<char*>(given.workspace) + cutter.bytes();
    kLaunch(seen, rest);
  }

  static constexpr Kernel<Problem> kernel(const char* name, Capabilities needs,
                                          const char* (*decline)(const Problem&) = nullptr) {
    return {name, needs, decline, workspace_size, launch};
  }
};

}  // namespace fastattn::attention
