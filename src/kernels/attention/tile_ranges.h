#pragma once

#include "kernels/attention/problem.h"
#include "kernels/schedule.h"

namespace fastattn::attention {

// The key tiles that the work's tile of queries visits.
template <int kQueries, int kKeys>
FASTATTN_PORTABLE Range key_tiles(const Band& band, const Work& work) {
  const int first = work.tile * kQueries;
  const int last = std::min(first + kQueries, work.sequence.q_length) - 1;
  return covering_tiles<kKeys>(band.keys(work.sequence, first, last));
}

// The query tiles that the work's tile of keys visits.
template <int kQueries, int kKeys>
FASTATTN_PORTABLE Range query_tiles(const Band& band, const Work& work) {
  const int first = work.tile * kKeys;
  const int last = std::min(first + kKeys, work.sequence.k_length) - 1;
  return covering_tiles<kQueries>(band.queries(work.sequence, first, last));
}

// How many tiles of keys before `tile` visit the tile of queries from `query`.
template <int kKeys>
FASTATTN_PORTABLE int earlier_visitors(const Band& band, const Sequence& sequence, int query,
                                       int tile) {
  return tile - band.keys(sequence, query, query).begin / kKeys;
}

}  // namespace fastattn::attention
