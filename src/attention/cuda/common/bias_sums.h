// The gradient of the bias, where several blocks contribute to each element or where it is
// backward's own dS.
#pragma once

#include <functional>

#include "attention/problem.h"
#include "core/workspace.h"

namespace fastattn::attention {

// Room for fp32 copies of dbias, which a last kernel adds up in order.
struct BiasSums {
  float* data;
};

BiasSums take_bias_sums(const BackwardProblem& problem, WorkspaceCutter& cutter);

// Calls launch(problem) for a kernel of BiasTiles. A small bias under a large batch would give that
// few blocks, so it then gets a problem whose dbias is a copy for each part of the batch.
void sum_bias_tiles(const BackwardProblem& problem, BiasSums sums, void* stream,
                    const std::function<void(const BackwardProblem&)>& launch);

// Where a kernel puts its dS: in dbias, or in sums. Those consist of patches, each in the order of
// a transposed fragment, so that a warp adds a patch with one instruction. A patch begins at the
// offset of its first query, plus kPatchQueries times its first key.
struct BiasSink {
  static constexpr int kPatchQueries = 8, kPatchKeys = 16;

  ScoreTensor target;  // with contiguous keys; null data if there is none
  int32_t copies;      // 0: the target is dbias. Otherwise blocks add to one of so many copies.
  int64_t copy_stride;
};

bool suits_bias_sink(const BackwardProblem& problem);
BiasSink make_bias_sink(const BackwardProblem& problem, BiasSums sums);

// Before and after the kernel. Each does nothing without a target.
void open_bias_sink(const BackwardProblem& problem, const BiasSink& sink, void* stream);
void close_bias_sink(const BackwardProblem& problem, const BiasSink& sink, void* stream);

}  // namespace fastattn::attention
