// Attention's schedules, and the kernel that prepares them.
#pragma once

#include <initializer_list>

#include "core/launch.h"
#include "kernels/attention/tile_ranges.h"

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
                     bool persistent, bool in_turns = false);

// The table for the kernel. With a bit mask, this launches the small kernel that writes it.
GatherTable masked_table(const ForwardProblem& problem, const OwnedTiles& owned,
                         const Launch& launch);

// As prepare_batch().
bool prepare_forward(const ForwardProblem& problem, std::initializer_list<TiledSchedule> schedules,
                     const Launch& launch);
bool prepare_backward(const BackwardProblem& problem,
                      std::initializer_list<TiledSchedule> schedules, const Launch& launch);

}  // namespace fastattn::attention
