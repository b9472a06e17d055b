// How the passes before and after a tuned backward kernel share out the queries.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "shared/schedule.h"

namespace fastattn::attention {

// Tiles of one query head each, head after head, in the order of a schedule's sequences.
struct QueryTiles {
  static constexpr int kRows = 64;

  const ListedTile* list;  // null: all sequences are alike
  Sequence alike;
  int32_t spread;  // tiles for each entry of the list, or for each sequence
  int32_t heads;
  int32_t count;  // an upper bound if there is a list

  // False once they have run out. With a list, a tile may lie past the length.
  FASTATTN_PORTABLE bool find(uint32_t index, Work& work) const {
    if (index >= static_cast<uint32_t>(count)) return false;
    const uint32_t each = spread * heads, place = index / each;
    ListedTile entry{alike, static_cast<int32_t>(place), 1, 0};
    entry.sequence.batch = entry.first;
    if (list != nullptr) {
      entry = list[place];
      if (entry.tiles == 0) return false;
    }
    const uint32_t own = index - entry.first * each, tiles = entry.tiles * spread;
    work = {entry.sequence, static_cast<int32_t>(own / tiles), static_cast<int32_t>(own % tiles)};
    return true;
  }
};

// Both passes are bound by memory and the main kernel is not, so its spare warps do most of their
// work in the background. They prepare all tiles from `first` on, and round those that are complete
// while the block lasts. The counters start at 0.
//
// A paced background leaves all statistics to the first pass. One warp then clears sums shortly
// before they are used and the others round them soon after, so that many never leave L2.
struct Background {
  static constexpr int32_t kLeastRounds = 4;  // of tickets, for it to pay

  int32_t* drawn;     // tiles, from `first` on; null: there is no background
  int32_t* prepared;  // [B][Hkv]: tiles of queries
  int32_t* summed;    // [B][Hkv]: tiles of keys whose additions to dq are complete
  int32_t* rounded;   // [workers]: how many a warp has done of the tiles from its index, in strides
  int32_t workers;
  int32_t first;
  int32_t paced_tickets = 0;  // of the keys' schedule; a later one may need any tile
  float tiles_per_ticket = 0;

  [[nodiscard]] FASTATTN_PORTABLE bool exists() const { return drawn != nullptr; }
  [[nodiscard]] FASTATTN_PORTABLE bool is_paced() const { return paced_tickets > 0; }
  // How many tiles should have been drawn when a block begins this ticket.
  [[nodiscard]] FASTATTN_PORTABLE int32_t due(int32_t ticket) const {
    if (ticket >= paced_tickets) return INT32_MAX;
    return static_cast<int32_t>(static_cast<float>(ticket) * tiles_per_ticket);
  }
};

}  // namespace fastattn::attention
