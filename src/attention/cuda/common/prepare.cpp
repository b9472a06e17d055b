#include "attention/cuda/common/prepare.h"

#include <algorithm>
#include <limits>

#include "shared/prepare.h"

namespace fastattn::attention {

namespace {

bool may_skip_tiles(const ForwardProblem& p) {
  return (p.features() & kMasks) != 0 || (p.bias.data != nullptr && p.bias.head_stride == 0);
}

// A head's sequences then go side by side. Otherwise a sequence's heads do, whose rows share lines.
bool shares_large_bias(const ForwardProblem& p) {
  constexpr double kCachedScores = 2 << 20;
  return p.bias.batch_stride == 0 && p.bias.head_stride != 0 &&
         double{1} * p.heads * p.queries.max_length * p.keys.max_length > kCachedScores;
}

Tiling tiling_of(const ForwardProblem& problem, Axis axis, int tile, bool persistent) {
  const bool keys = axis == Axis::kKeys;
  const int64_t mean_row_bytes =
      int64_t{problem.head_dim + problem.value_dim} * (is_16_bit_float(problem.dtype) ? 1 : 2);
  return {.axis = axis,
          .tile = tile,
          .heads = keys ? problem.kv_heads : problem.heads,
          .sharing = keys ? 1 : std::max(problem.group, 1),
          // Q, dO and dQ, or K and V.
          .streamed_bytes = mean_row_bytes * (keys ? 4 * problem.group : 2),
          .uneven = (problem.band.bounded() &&
                     (keys ? problem.keys : problem.queries).max_length > tile) ||
                    may_skip_tiles(problem),
          .persistent = persistent,
          .batch_first = shares_large_bias(problem),
          .least_length = problem.least_queries};
}

// The sums of dq stay in L2 only in smaller sections. The last must let the blocks end together,
// for which two rounds of tiles are enough.
void shrink_sections(Schedule& schedule, int32_t multiprocessors) {
  if (schedule.alike.tiles == 0) return;  // as with a list
  schedule.alike.section =
      std::min(schedule.alike.section,
               ceil_div(2 * 128 * multiprocessors, schedule.alike.sequence.k_length));
  const int32_t heads = schedule.alike.sequence.batch * schedule.heads,
                half = schedule.alike.section / 2;
  if (half == 0) return;
  const int32_t before = std::max(heads - schedule.alike.section, 0) / half * half;
  schedule.head_start = {heads - before, schedule.alike.tiles};
  schedule.alike.section = half;
}

}  // namespace

TiledSchedule schedule_queries(const ForwardProblem& problem, WorkspaceCutter& cutter, int tile) {
  return make_schedule(problem.layout(), tiling_of(problem, Axis::kQueries, tile, false), cutter);
}

TiledSchedule schedule_keys(const ForwardProblem& problem, WorkspaceCutter& cutter, int tile) {
  return make_schedule(problem.layout(), tiling_of(problem, Axis::kKeys, tile, false), cutter);
}

OwnedTiles own_tiles(const ForwardProblem& problem, WorkspaceCutter& cutter, Axis axis, int tile,
                     bool persistent, bool ordered) {
  Tiling tiling = tiling_of(problem, axis, tile, persistent);
  tiling.ordered = ordered;
  tiling.uneven |= axis == Axis::kKeys && problem.kv_heads * problem.group != problem.heads;
  if (problem.gather == nullptr) {
    TiledSchedule tiles = make_schedule(problem.layout(), tiling, cutter);
    if (axis == Axis::kKeys && persistent && !ordered)
      shrink_sections(tiles.schedule, problem.multiprocessors);
    return {tiles, {}, nullptr};
  }
  const GatherTable& table = problem.gather->find(axis == Axis::kKeys, tile);
  const int64_t masked =
      problem.sparsity.mask.data != nullptr ? int64_t{problem.heads} * table.length : 0;
  return {schedule_groups(problem.layout(), tiling, table, problem.multiprocessors, cutter), table,
          cutter.take<ListedSlot>(masked)};
}

bool prepare_forward(const ForwardProblem& problem, std::initializer_list<TiledSchedule> schedules,
                     const Launch& launch) {
  const Blank blanks[] = {
      {problem.out, problem.dtype, Axis::kQueries, problem.heads, problem.value_dim},
      {problem.lse, FASTATTN_DTYPE_FLOAT32, Axis::kQueries, problem.heads, 1,
       -std::numeric_limits<float>::infinity(), problem.sinks}};
  return prepare_batch({problem.layout(), schedules, blanks}, launch);
}

bool prepare_backward(const BackwardProblem& problem,
                      std::initializer_list<TiledSchedule> schedules, const Launch& launch) {
  const Blank blanks[] = {
      {problem.dq, problem.dtype, Axis::kQueries, problem.heads, problem.head_dim},
      {problem.dk, problem.dtype, Axis::kKeys, problem.kv_heads, problem.head_dim},
      {problem.dv, problem.dtype, Axis::kKeys, problem.kv_heads, problem.value_dim}};
  return prepare_batch({problem.layout(), schedules, blanks}, launch);
}

}  // namespace fastattn::attention
