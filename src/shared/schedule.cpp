#include "shared/schedule.h"

#include <algorithm>

#include "core/error.h"

namespace fastattn {

TiledSchedule make_schedule(const BatchLayout& batch, const Tiling& tiling,
                            WorkspaceCutter& cutter) {
  const bool over_keys = tiling.axis == Axis::kKeys;
  const SequenceAxis& axis = over_keys ? batch.keys : batch.queries;
  const int32_t tiles = ceil_div(axis.max_length, tiling.tile);
  const int64_t capacity = axis.total_rows(batch.count) / tiling.tile + batch.count;

  Schedule schedule{};
  schedule.heads = tiling.heads;
  schedule.tickets =
      static_cast<int32_t>(std::min(capacity, int64_t{tiles} * batch.count) * tiling.heads);
  // Under a causal mask, late queries and early keys have the most work.
  schedule.last_tile_first = !over_keys;
  schedule.batch_first = tiling.batch_first;
  auto* const header = cutter.take<ScheduleHeader>(1);
  if (batch.has_tables()) {
    schedule.header = header;
    schedule.list = cutter.take<ListedTile>(capacity);
    return {tiling, schedule};
  }
  if (tiling.persistent && tiling.uneven) schedule.header = header;
  const int32_t streamed = over_keys ? batch.queries.extent : batch.keys.extent;
  // Where all tiles cost the same, the smallest sections use the cache best.
  const int32_t section = tiling.uneven    ? tiling.section(streamed, batch.count * tiling.heads)
                          : tiling.ordered ? Tiling::kOrderedSection
                                           : 1;
  schedule.alike = {
      {batch.count, 0, batch.queries.extent, 0, batch.keys.extent}, 0, tiles, section};
  return {tiling, schedule};
}

int32_t fit_blocks(Schedule& schedule, int32_t room, bool may_pair) {
  if (schedule.list != nullptr) return std::min(schedule.tickets, room);
  if (schedule.tickets <= room) {
    schedule.header = nullptr;
    return schedule.tickets;
  }
  // Pairs gain about one step of a tile's, and lose the places left empty in the last round.
  const int64_t tiles = schedule.alike.tiles, pairs = schedule.tickets / 2;
  const int64_t empty = round_up<int64_t>(pairs, room) - pairs;
  if (may_pair && tiles % 2 == 0 && empty * std::max<int64_t>(tiles, 8) <= pairs) {
    schedule.header = nullptr;
    schedule.alike.section = 1;
    schedule.head_start = {};
    schedule.pairing_blocks = room;
  }
  return room;
}

TiledSchedule schedule_groups(const BatchLayout& batch, Tiling tiling, const GatherTable& table,
                              int32_t multiprocessors, WorkspaceCutter& cutter) {
  tiling.uneven = true;
  TiledSchedule result = make_schedule(batch, tiling, cutter);
  Schedule& schedule = result.schedule;
  const int64_t heads = int64_t{batch.count} * tiling.heads;
  if (heads * table.count > INT32_MAX)
    fail(FASTATTN_ERROR_UNSUPPORTED, "the call has ", heads * table.count,
         " tiles, more than a grid holds");
  schedule.tickets = static_cast<int32_t>(heads * table.count);
  schedule.alike.tiles = table.count;
  // The table ranks the shortest lists first, so that few wait for a long one.
  schedule.last_tile_first = tiling.ordered;
  if (tiling.ordered) {
    schedule.alike.section = Tiling::kOrderedSection;
    return result;
  }
  // Tiles that stream the same tokens differ in cost, so only small sections keep them together.
  const int64_t section = std::max(tiling.sharing, 2);
  schedule.alike.section = static_cast<int32_t>(section);
  // So many heads keep the card busy for as long as the longest list takes. Those that start early
  // share nothing in L2, which costs backward most.
  const int64_t owned = !tiling.persistent ? 384 : tiling.axis == Axis::kKeys ? 128 : 192;
  const int64_t tokens_at_once = multiprocessors * owned;
  const int64_t busy = tokens_at_once / tiling.tile * table.longest / std::max(table.length, 1);
  if (busy > section && heads > section) {
    const int64_t unhurried = std::max<int64_t>(heads - busy, 0) / section * section;
    schedule.head_start = {static_cast<int32_t>(heads - unhurried), table.long_lists};
  }
  return result;
}

}  // namespace fastattn
