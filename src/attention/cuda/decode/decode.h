// The kernels of paged calls and of others with few queries, and their entries in the kernel table.
#pragma once

#include "attention/problem.h"
#include "core/capabilities.h"
#include "core/launch.h"
#include "shared/schedule.h"

namespace fastattn::attention {

// The head size that a decoding kernel is built for.
inline int padded_dim(const ForwardProblem& p) {
  return p.widest_dim() <= 64 ? 64 : p.widest_dim() <= 128 ? 128 : 256;
}

// For few queries whose keys are not paged, or that make more rows than a warp of decode() takes.
struct SplitDecode {
  static const char* decline_unpaged(const ForwardProblem& problem);
  static const char* decline_paged(const ForwardProblem& problem);
  static uint64_t workspace_size(const ForwardProblem& problem);
  static void launch(const ForwardProblem& problem, const Launch& launch);
};

// The paged decoding kernel takes the sequences with at most this many queries.
inline int32_t most_decoded_queries(const ForwardProblem& problem) {
  if (problem.widest_dim() > kNarrowDim) return 0;
  return std::clamp(64 / std::max(problem.group, 1), 1, 16);
}

// For a problem that the tuned kernels take. Where the queries have offsets or lengths,
// prepare_forward() must have run. With `overlaps` the previous kernel may still run: that one, or
// the forward kernel of the other sequences.
uint64_t decode_workspace(const ForwardProblem& problem);
void decode(const ForwardProblem& problem, bool overlaps, const Launch& launch);

// Whether decode() follows a forward kernel with this problem.
inline bool is_mixed_batch(const ForwardProblem& problem) {
  return problem.least_queries > 1 && problem.queries.table != nullptr;
}

// Comes between prepare_forward() and a persistent kernel of `blocks` for a mixed batch. Writes how
// many of those are to take tickets. The others must end at once, to make room for decode().
void share_card(const ForwardProblem& problem, const TiledSchedule& tiles, int32_t blocks,
                int32_t* workers, const Launch& launch);

// After a kernel that reads a bad page as zeros: reports it, and makes its sequence's results NaN.
// It looks through the table while that kernel still runs.
void report_bad_pages(const ForwardProblem& problem, const Launch& launch);

// For batches in which every sequence has few queries.
const char* decline_decode(const ForwardProblem& problem);
void launch_decode(const ForwardProblem& problem, const Launch& launch);

// For the others.
template <Capabilities kNeeds>
struct Prefill {
  static const char* decline(const ForwardProblem& problem);
  static const char* decline_narrow(const ForwardProblem& problem);
  static uint64_t workspace_size(const ForwardProblem& problem);
  static void launch(const ForwardProblem& problem, const Launch& launch);
};

void paged_general(const ForwardProblem& problem, const Launch& launch);

}  // namespace fastattn::attention
