#include "kernels/schedule.h"

#include <algorithm>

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
  auto* const header = cutter.take<ScheduleHeader>(1);
  if (batch.has_tables()) {
    schedule.header = header;
    schedule.list = cutter.take<ListedTile>(capacity);
    return {tiling, schedule};
  }
  if (tiling.persistent && tiling.uneven) schedule.header = header;
  const int32_t streamed = over_keys ? batch.queries.extent : batch.keys.extent;
  // Where all tiles cost the same, the smallest sections use the cache best.
  const int32_t section = tiling.uneven ? tiling.section(streamed, batch.count * tiling.heads) : 1;
  schedule.alike = {
      {batch.count, 0, batch.queries.extent, 0, batch.keys.extent}, 0, tiles, section};
  return {tiling, schedule};
}

}  // namespace fastattn
