// What the masks leave of each tile of scores. A small kernel finds that out once for all the heads
// and sequences that share a mask, and the main kernel then skips hidden tiles, takes the plain way
// through visible ones, and reads one bit for each score of the others.
#pragma once

#include <cstdint>

#include "attention/problem.h"
#include "core/launch.h"
#include "core/workspace.h"
#include "shared/schedule.h"

namespace fastattn::attention {

struct TileSize {
  int32_t queries, keys;
};

// A tile's kind is a byte, which is 0 if it is hidden.
inline constexpr int kCell = 64;  // queries and keys
enum TileKind : uint8_t {
  kAllCells = 0x3F,  // bit 2 * i + j: the block mask shows cell i of the queries with j of the keys
  kHasPayload = 0x40,
  kReadsBias = 0x80,
};

// A byte for each tile. Strides are 0 along an axis that is shared.
struct TileTable {
  uint8_t* data;  // null if absent
  uint32_t batch_stride, head_stride, query_stride;

  [[nodiscard]] FASTATTN_PORTABLE uint32_t index(int batch, int head, int query_tile,
                                                 int key_tile) const {
    return batch * batch_stride + head * head_stride + query_tile * query_stride + key_tile;
  }
};

struct TileMap {
  TileTable kinds;  // from the masks of single scores
  TileTable cells;  // from a block mask whose blocks are whole cells
  // A bit for each score of each entry of `kinds`. In the order of fragments, each thread has a
  // word of Visibility for each of its two rows. With `biases_keys`, a float for each key instead.
  uint8_t* payloads;
  uint8_t everywhere;  // flags of every tile
  bool biases_keys;

  [[nodiscard]] FASTATTN_PORTABLE uint32_t kind(int batch, int head, int query_tile,
                                                int key_tile) const {
    const auto read = [&](const TileTable& table) -> uint32_t {
      return table.data != nullptr ? table.data[table.index(batch, head, query_tile, key_tile)]
                                   : uint8_t{kAllCells};
    };
    const uint32_t both = read(kinds) & (read(cells) | ~uint32_t{kAllCells});
    return (both & kAllCells) != 0 ? both | everywhere : 0;
  }
};

// Whether the call has masks, or a bias that may be one, and their map fits in the workspace.
bool has_tile_map(const ForwardProblem& problem, TileSize tile);

// Whether that map holds the bias itself.
bool has_key_bias(const ForwardProblem& problem);

// Takes the map's memory. Without has_tile_map(), every tile is visible.
TileMap take_tile_map(const ForwardProblem& problem, TileSize tile, WorkspaceCutter& cutter);

// Returns whether a kernel had to be launched. With `overlaps` it runs beside the previous kernel,
// and ends no earlier. With `transposed`, the fragments' rows are keys. See map_prepares() for
// `header`.
bool fill_tile_map(const ForwardProblem& problem, TileSize tile, bool transposed,
                   const TileMap& map, ScheduleHeader* header, bool overlaps, const Launch& launch);

// A batch without tables needs nothing prepared but its schedule's header, which the map's kernel
// can clear.
inline bool map_prepares(const ForwardProblem& p, const TileMap& map) {
  return map.payloads != nullptr && !p.layout().has_tables();
}

// The problem for a kernel that reads the map.
template <class Problem>
Problem without_masks(Problem problem, const TileMap& map) {
  if (map.kinds.data != nullptr || map.cells.data != nullptr)
    problem.key_mask = {}, problem.mask = {}, problem.block_mask = {};
  return problem;
}

// Scratch that would grow faster than the length stops at this size.
inline int64_t most_quadratic_bytes(const ForwardProblem& p) {
  return std::max(int64_t{256} << 20, 2 * p.queries.total_rows(p.batch) * p.heads * p.head_dim);
}

}  // namespace fastattn::attention
