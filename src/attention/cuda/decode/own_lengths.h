// Paged calls that do without prepare_forward(), which would delay their start. Where all blocks
// start at once, their order does not matter, and each reads its sequence's length itself.
#pragma once

#include "attention/problem.h"
#include "core/launch.h"

namespace fastattn::attention {

// For a kernel with so many blocks, of which the card holds `room`.
inline bool reads_own_lengths(const ForwardProblem& p, int64_t blocks, int64_t room) {
  return p.pages.entries != nullptr && p.queries.table == nullptr &&
         p.queries.max_length == p.queries.extent && blocks <= room;
}

inline bool wide_reads_own_lengths(const ForwardProblem& p) {
  constexpr int64_t kRows = 64;  // of a block
  const int64_t tiles = ceil_div(int64_t{p.queries.max_length} * p.group, kRows);
  return p.widest_dim() > kNarrowDim &&
         reads_own_lengths(p, tiles * p.batch * p.kv_heads, p.multiprocessors);
}

// What such a call's schedule is made from. It has no list.
inline ForwardProblem without_lengths(ForwardProblem p) {
  p.keys.table = nullptr;
  return p;
}

// For a sequence from a schedule without a list. False if its length is bad.
FASTATTN_PORTABLE bool read_own_length(const ForwardProblem& p, Sequence& sequence) {
  if (p.keys.table == nullptr) return true;
  const Placement keys = place(p.keys, sequence.batch, 0);
  sequence.k_length = keys.length;
  return keys.fault.rule == Rule::kNone;
}

// As report_bad_pages(), and likewise for a bad length.
void report_bad_pages_and_lengths(const ForwardProblem& problem, const Launch& launch);

}  // namespace fastattn::attention
