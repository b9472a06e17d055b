// A block layout as full tiles, for the tensor-core kernels.
//
// A slot is 16 neighbouring tokens. A kernel owns a tile of one axis and streams the other. Here
// that tile is a group of slots, from anywhere, that meet much the same slots of the other axis,
// and what it streams is the list of those.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace fastattn {

inline constexpr int kSlot = 16;
inline constexpr int kMostMembers = 8;
inline constexpr int kListMultiple = 8;      // of slots: the largest streamed tile
inline constexpr int32_t kNoSlot = 1 << 29;  // a start that is past every length

// Slots come in runs of so many neighbouring tokens, both among members and in lists, so that one
// copy can fetch a run.
FASTATTN_PORTABLE int gathered_run(int block_size) {
  return block_size < kSlot ? kSlot : block_size < 64 ? block_size : 64;
}

struct alignas(8) ListedSlot {
  int32_t start;  // its first token
  // Bit m is for the 16 x 16 scores with member m: whether any is visible, and whether one of them
  // is not.
  uint16_t present, partial;
};

struct alignas(8) SlotGroup {
  int32_t first, count;           // in the head's list. kNoSlot pads it to kListMultiple.
  int32_t members[kMostMembers];  // their first tokens, rising, then kNoSlot
};

// Every slot of the owned axis is a member of one group. The groups with the longest lists come
// first. Where the keys are owned, the query heads of one key head have the same SlotGroups, each
// with its own entries, padded with kNoSlot to the common count.
struct GatherTable {
  const SlotGroup* groups;  // [1 or H][count]
  const ListedSlot* slots;  // [1 or H][length]
  // Where the keys are owned, for each entry of the lists: how many later groups list its slot too.
  const int32_t* ranks;
  int32_t count, length;
  bool groups_by_head, slots_by_head;
  int32_t longest;     // of all the lists
  int32_t long_lists;  // the most of any head that are long enough to start early

  // `head` is the query's.
  [[nodiscard]] FASTATTN_PORTABLE const SlotGroup& group(int head, int index) const {
    return groups[(groups_by_head ? int64_t{head} * count : 0) + index];
  }
  [[nodiscard]] FASTATTN_PORTABLE const ListedSlot* list(int head) const {
    return slots + (slots_by_head ? int64_t{head} * length : 0);
  }
  [[nodiscard]] FASTATTN_PORTABLE int32_t rank(int head, int listed) const {
    return ranks[(groups_by_head ? int64_t{head} * length : 0) + listed];
  }
};

// A GPU plan's tables, by the tokens in the owned tile.
struct GatherTables {
  GatherTable queries_64, queries_128, keys_64, keys_128;

  [[nodiscard]] const GatherTable& find(bool owns_keys, int tile) const {
    if (owns_keys) return tile == 64 ? keys_64 : keys_128;
    return tile == 64 ? queries_64 : queries_128;
  }
};

}  // namespace fastattn
