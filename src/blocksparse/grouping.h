// Building a layout's GatherTables. Host code only, which needs no device.
#pragma once

#include <vector>

#include "shared/block_layout.h"
#include "shared/gather.h"

namespace fastattn::blocksparse {

struct GatherKind {
  GatherTable GatherTables::* field;
  bool owns_keys;
  int tile;  // tokens owned

  // The listed tokens that its kernels take at a time.
  [[nodiscard]] int step() const { return tile == 64 ? 64 : 128; }
};

struct HostGatherTable {
  GatherKind kind;
  std::vector<SlotGroup> groups;
  std::vector<ListedSlot> slots;
  std::vector<int32_t> ranks;
  GatherTable view;  // of those three
};

// One for each field of GatherTables, in their order, in time linear in the layout's size. `layout`
// is in host memory, and `heads` and `kv_heads` are 1 if it is shared.
//
// Lists of keys rise. Lists of queries fall from run to run, so that under a causal mask the tiles
// of keys sweep the queries together.
std::vector<HostGatherTable> build_gather_tables(const BlockLayout& layout, int heads,
                                                 int kv_heads);

}  // namespace fastattn::blocksparse
