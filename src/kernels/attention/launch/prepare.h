// Attention's schedules, and the kernel that prepares them.
#pragma once

#include <initializer_list>

#include "core/launch.h"
#include "kernels/attention/tile_ranges.h"

namespace fastattn::attention {

// Tiles of queries come for each query head, and tiles of keys for each key head.
TiledSchedule schedule_queries(const ForwardProblem& problem, WorkspaceCutter& cutter, int tile,
                               bool persistent = false);
TiledSchedule schedule_keys(const ForwardProblem& problem, WorkspaceCutter& cutter, int tile,
                            bool persistent = false);

// As prepare_batch().
bool prepare_forward(const ForwardProblem& problem, std::initializer_list<TiledSchedule> schedules,
                     const Launch& launch);
bool prepare_backward(const BackwardProblem& problem,
                      std::initializer_list<TiledSchedule> schedules, const Launch& launch);

}  // namespace fastattn::attention
