// The order in which blocks take a batch's tiles.
//
// A ticket numbers one tile of one head. Sequences come longest first. Within one, heads come in
// sections whose streamed data fits in L2, and within a section the costliest tiles come first.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "kernels/attention/problem.h"

namespace fastattn::attention {

// The list has one of these for each tile of each sequence, so that a ticket needs no search.
struct alignas(16) ListedTile {
  Sequence sequence;
  int32_t first;    // the sequence's first entry
  int32_t tiles;    // and its count of entries
  int32_t section;  // heads
};

struct ScheduleHeader {
  int32_t listed;
  int32_t drawn;  // tickets that blocks have drawn beyond their first
};

struct Schedule {
  ScheduleHeader* header;  // null: blocks take tickets in strides of the grid
  ListedTile* list;        // null: all sequences are alike, and act as `alike` with B * H heads
  ListedTile alike;
  int32_t heads;
  int32_t tickets;  // an upper bound if there is a list
  bool last_tile_first;
};

struct Work {
  Sequence sequence;
  int32_t head, tile;
};

// False once the tickets have run out.
FASTATTN_PORTABLE bool find_work(const Schedule& schedule, uint32_t ticket, Work& work) {
  if (ticket >= static_cast<uint32_t>(schedule.tickets)) return false;
  const uint32_t heads = schedule.heads;
  ListedTile entry = schedule.alike;
  uint32_t all_heads = entry.sequence.batch * heads;
  if (schedule.list != nullptr) {
    const auto index = static_cast<int32_t>(ticket / heads);
    entry = schedule.list[index];
    if (index >= schedule.header->listed) return false;
    ticket -= entry.first * heads;
    all_heads = heads;
  }
  const uint32_t first_head = ticket / (entry.tiles * entry.section) * entry.section;
  const uint32_t section = std::min<uint32_t>(entry.section, all_heads - first_head);
  ticket -= first_head * entry.tiles;
  const auto tile = static_cast<int32_t>(ticket / section);
  uint32_t head = first_head + ticket % section;
  if (schedule.list == nullptr) {
    entry.sequence.batch = static_cast<int32_t>(head / heads);
    head %= heads;
  }
  work = {entry.sequence, static_cast<int32_t>(head),
          schedule.last_tile_first ? entry.tiles - 1 - tile : tile};
  return true;
}

// Whole tiles that cover a range.
template <int kTile>
FASTATTN_PORTABLE Range covering_tiles(Range range) {
  if (range.begin >= range.end) return {0, 0};
  return {range.begin / kTile, ceil_div(range.end, kTile)};
}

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

#ifdef __CUDACC__
// For a persistent block, whose first ticket is its index. One thread calls this.
__device__ inline uint32_t next_ticket(const Schedule& schedule, uint32_t ticket) {
  return gridDim.x + (schedule.header != nullptr ? atomicAdd(&schedule.header->drawn, 1) : ticket);
}
#endif

}  // namespace fastattn::attention
