// Attention's schedules, the kernel that prepares them, and the tiles that each piece of work
// visits.
#pragma once

#include <initializer_list>

#include "attention/problem.h"
#include "core/launch.h"
#include "shared/schedule.h"

namespace fastattn::attention {

// Tiles of queries come for each query head, and tiles of keys for each key head.
TiledSchedule schedule_queries(const ForwardProblem& problem, WorkspaceCutter& cutter, int tile);
TiledSchedule schedule_keys(const ForwardProblem& problem, WorkspaceCutter& cutter, int tile);

// The tiles that a tuned kernel's blocks own. With a block layout they are a table's groups.
struct OwnedTiles {
  TiledSchedule tiles;
  GatherTable table;
  ListedSlot* masked;  // with a bit mask: room for each head's lists
};

OwnedTiles own_tiles(const ForwardProblem& problem, WorkspaceCutter& cutter, Axis axis, int tile,
                     bool persistent, bool ordered = false);

// The table for the kernel. With a bit mask, this launches the small kernel that writes it.
GatherTable masked_table(const ForwardProblem& problem, const OwnedTiles& owned,
                         const Launch& launch);

// As prepare_batch().
bool prepare_forward(const ForwardProblem& problem, std::initializer_list<TiledSchedule> schedules,
                     const Launch& launch);
bool prepare_backward(const BackwardProblem& problem,
                      std::initializer_list<TiledSchedule> schedules, const Launch& launch);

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
