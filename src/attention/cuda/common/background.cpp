// Which backward calls get a Background, and how much the first pass leaves to it.
#include <algorithm>

#include "attention/cuda/common/gradient_passes.h"

namespace fastattn::attention {
namespace {

// The spare warps prepare a query in about the time that the consumers take for so many keys.
constexpr int64_t kKeysToPrepare = 1000;

// The keys that the main kernel's tiles cover for a typical query.
int64_t typical_keys(const BackwardProblem& p, const BackwardScratch& scratch) {
  const TileSize tile = scratch.kernel.tile;
  if (p.gather != nullptr)
    return int64_t{scratch.keys.table.length} * kSlot * tile.keys / p.queries.extent;
  // Long sequences have more of the tokens.
  const auto length = [&](const SequenceAxis& axis) {
    return static_cast<int32_t>((axis.total_rows(p.batch) / p.batch + axis.max_length) / 2);
  };
  const int32_t middle = length(p.queries) / 2;
  const Range keys =
      p.band.keys({0, 0, length(p.queries), 0, length(p.keys)}, middle, middle + tile.keys / 2);
  return keys.end - keys.begin;
}

// The tickets whose heads are at work together. With a list, that is an estimate.
int32_t section_tickets(const BackwardProblem& p, const TiledSchedule& keys) {
  const auto& [tiling, schedule] = keys;
  if (schedule.list == nullptr) return schedule.alike.section * schedule.alike.tiles;
  return tiling.section(p.queries.max_length, p.kv_heads) *
         ceil_div(p.keys.max_length, tiling.tile);
}

// The first pass prepares the tiles of queries that the blocks begin with, and the share that the
// spare warps would be late for.
int32_t count_first_tiles(const BackwardProblem& p, const BackwardScratch& scratch, int32_t blocks,
                          int64_t covered) {
  const Schedule& keys = scratch.keys.tiles.schedule;
  const int64_t count = scratch.query_tiles.count;
  int64_t begun = round_up(2 * blocks, section_tickets(p, scratch.keys.tiles));
  if (keys.list == nullptr) {
    // The last heads may start early, and the spare warps are some three times as fast as the rest.
    const int64_t all = int64_t{p.batch} * p.kv_heads;
    begun = std::max(begun / keys.alike.tiles, all - 3 * (all - keys.head_start.heads));
  }
  const int64_t late = count * std::max<int64_t>(kKeysToPrepare - covered, 0) / kKeysToPrepare;
  return static_cast<int32_t>(
      std::clamp(begun * scratch.query_tiles.spread * p.group, late, count));
}

// Clearing stays a section and half a round ahead of the blocks.
void set_pace(const BackwardProblem& p, int32_t blocks, BackwardScratch& scratch) {
  const Schedule& keys = scratch.keys.tiles.schedule;
  const int64_t count = scratch.query_tiles.count;
  const int32_t lead = std::max(section_tickets(p, scratch.keys.tiles), blocks) + blocks / 2;
  Background& background = scratch.background;
  background.first = static_cast<int32_t>(std::min(count * lead / keys.tickets, count));
  background.paced_tickets =
      std::max(keys.tickets - keys.head_start.heads * keys.alike.tiles - lead, 1);
  background.tiles_per_ticket = static_cast<float>(count) / static_cast<float>(keys.tickets);
  background.workers -= blocks;
}

}  // namespace

void plan_background(const BackwardProblem& p, int32_t blocks, int32_t spares,
                     BackwardScratch& scratch) {
  const auto& [tiling, keys] = scratch.keys.tiles;
  if (p.deterministic || scratch.buffers.parts > 1 || keys.batch_first) return;
  // Passes over few queries are shorter than the waits that would hide them.
  constexpr int64_t kLeastFeatures = 128 * 128, kLeastRows = 192;
  const int64_t rows = int64_t{p.queries.max_length} * p.group;
  if (int64_t{scratch.query_tiles.count} * scratch.kernel.dim < kLeastFeatures) return;
  if (keys.tickets < Background::kLeastRounds * blocks || rows < kLeastRows) return;

  // A pace suits short sequences: their sums fit in L2, and their statistics would be late anyway.
  constexpr int64_t kMostPacedRows = 2048, kMostPacedKeys = 800;
  const int64_t typical = typical_keys(p, scratch);
  const bool paced =
      spares > 1 && p.gather == nullptr && rows <= kMostPacedRows && typical <= kMostPacedKeys;
  if (typical < (paced && keys.tickets >= 3 * Background::kLeastRounds * blocks ? 300 : 400))
    return;

  if (keys.list != nullptr) {
    // The list of keys must serve for the queries, since it gives the order.
    const int32_t spread = tiling.tile / QueryTiles::kRows;
    const int64_t count = int64_t{keys.tickets} * spread * p.group;
    if (p.queries.table != p.keys.table || p.queries.table_stride != p.keys.table_stride ||
        count > INT32_MAX)
      return;
    scratch.query_tiles = {keys.list, {}, spread, p.heads, static_cast<int32_t>(count)};
  }
  // A map may hide most keys.
  constexpr int64_t kMappedKeys = 400;
  const int64_t covered =
      has_tile_map(p, scratch.kernel.tile) ? std::min(typical, kMappedKeys) : typical;
  const int64_t heads = int64_t{p.batch} * p.kv_heads;
  scratch.background = {.drawn = scratch.counters,
                        .prepared = scratch.counters + 1,
                        .summed = scratch.counters + 1 + heads,
                        .rounded = scratch.counters + 1 + 2 * heads,
                        .workers = blocks * spares,
                        .first = count_first_tiles(p, scratch, blocks, covered)};
  if (paced) set_pace(p, blocks, scratch);
}

}  // namespace fastattn::attention
