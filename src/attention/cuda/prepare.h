// The small kernel that runs before a GPU attention kernel when lengths live on the device. It
// checks them, lists the tiles, and fills the rows that belong to no good sequence. So the kernels
// after it see only valid sequences.
#pragma once

#include <initializer_list>

#include "core/launch.h"
#include "core/workspace.h"
#include "kernels/attention/schedule.h"

namespace fastattn::attention {

// How a kernel cuts up the batch.
struct Tiling {
  enum class Axis : uint8_t { kQueries, kKeys };
  Axis axis;  // tiles of queries come for each query head, tiles of keys for each key head
  int32_t tile;
  bool persistent = false;
};

struct TiledSchedule {
  Tiling tiling;
  Schedule schedule;
};

// Takes the schedule's memory from the workspace.
TiledSchedule make_schedule(const ForwardProblem& problem, Tiling tiling, WorkspaceCutter& cutter);

// Each returns whether a kernel had to be launched. They take one or two schedules.
bool prepare_forward(const ForwardProblem& problem, std::initializer_list<TiledSchedule> schedules,
                     const Launch& launch);
bool prepare_backward(const BackwardProblem& problem,
                      std::initializer_list<TiledSchedule> schedules, const Launch& launch);

// Heads per section of a schedule, for a sequence that streams `length` tokens past each tile.
FASTATTN_PORTABLE int32_t section_heads(const ForwardProblem& problem, Tiling::Axis axis,
                                        int32_t length, int32_t heads) {
  constexpr int64_t kCacheBytes = int64_t{32} << 20;
  const bool over_keys = axis == Tiling::Axis::kKeys;
  const int32_t sharing = over_keys ? 1 : std::max(problem.group, 1);
  // A key head streams K and V, or its query heads' Q, dO and fp32 dQ.
  const int64_t bytes = int64_t{length} * problem.head_dim * (over_keys ? 8LL * problem.group : 4);
  const int32_t key_heads = std::max(heads / sharing, 1);
  if (bytes <= kCacheBytes / key_heads) return key_heads * sharing;
  const auto fitting = static_cast<int32_t>(std::max<int64_t>(kCacheBytes / bytes, 1));
  return ceil_div(key_heads, ceil_div(key_heads, fitting)) * sharing;
}

}  // namespace fastattn::attention
