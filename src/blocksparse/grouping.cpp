#include "blocksparse/grouping.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <numeric>
#include <tuple>

#include "blocksparse/granules.h"
#include "core/error.h"

namespace fastattn::blocksparse {
namespace {

constexpr GatherKind kKinds[] = {{&GatherTables::queries_64, false, 64},
                                 {&GatherTables::queries_128, false, 128},
                                 {&GatherTables::keys_64, true, 64},
                                 {&GatherTables::keys_128, true, 128}};
constexpr ListedSlot kPadding{kNoSlot, 0, 0};

// Inline, because without a popcount instruction in the baseline std::popcount is a call.
int count_ones(uint64_t bits) {
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  return static_cast<int>(((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56);
}

int count_ones(std::span<const uint64_t> words) {
  int count = 0;
  for (const uint64_t bits : words) count += count_ones(bits);
  return count;
}

// The column of the set bit that has `rank` others ahead of it.
int find_one(std::span<const uint64_t> words, int rank) {
  int word = 0;
  for (; count_ones(words[word]) <= rank; ++word) rank -= count_ones(words[word]);
  uint64_t bits = words[word];
  for (; rank > 0; --rank) bits &= bits - 1;
  return 64 * word + std::countr_zero(bits);
}

struct Group {
  std::vector<int> rows;  // rising
  int length;             // in granules, of the longest part of the rows' union
};

// Takes the longest ungrouped row as a seed, and adds the rows that overlap the group most. It
// looks at a bounded number of candidates, which keeps the time linear.
class Grouper {
 public:
  Grouper(const Granules& granules, const GatherKind& kind)
      : granules_(granules),
        capacity_(kind.tile / granules.tokens),
        step_(kind.step() / granules.tokens),
        lengths_(granules.present.rows()),
        waiting_(lengths_.size()),
        ungrouped_(granules.crossing.words(), ~uint64_t{0}),
        union_(granules.present.words()) {
    for (int row = 0; row < std::ssize(lengths_); ++row) {
      lengths_[row] = count_ones(granules.present[row]);
    }
    std::iota(waiting_.rbegin(), waiting_.rend(), 0);
    std::ranges::stable_sort(waiting_, {}, [&](int row) { return lengths_[row]; });
  }

  // The longest come first.
  std::vector<Group> run() {
    std::vector<Group> groups;
    while (!waiting_.empty()) {
      const int seed = waiting_.back();
      waiting_.pop_back();
      if (is_ungrouped(seed)) groups.push_back(grow(seed));
    }
    std::ranges::stable_sort(groups, std::greater(), &Group::length);
    return groups;
  }

 private:
  static constexpr int kNextLongest = 16, kSampledColumns = 4, kNearest = 12;
  static constexpr int kReach = 64;  // in words, to each side of the seed

  struct Candidate {
    int row, overlap;
  };

  [[nodiscard]] bool is_ungrouped(int row) const {
    return (ungrouped_[row / 64] >> row % 64 & 1) != 0;
  }

  void propose(int row) {
    if (std::ranges::find(candidates_, row, &Candidate::row) == candidates_.end()) {
      candidates_.push_back({row, 0});
    }
  }

  // Drops the grouped rows that it passes, so that none is passed twice.
  void propose_longest() {
    while (!waiting_.empty() && std::ssize(candidates_) < kNextLongest) {
      if (is_ungrouped(waiting_.back())) propose(waiting_.back());
      waiting_.pop_back();
    }
    for (auto next = candidates_.rbegin(); next != candidates_.rend(); ++next) {
      waiting_.push_back(next->row);
    }
  }

  void propose_nearest(int seed, int column) {
    const std::span<const uint64_t> rows = granules_.crossing[column];
    nearby_.clear();
    const auto collect = [&](int word) {
      if (word < 0 || word >= std::ssize(rows)) return;
      for_each_bit(rows[word] & ungrouped_[word], 64 * word,
                   [&](int row) { nearby_.emplace_back(std::abs(row - seed), row); });
    };
    collect(seed / 64);
    // The seed may be at the edge of its word, so the neighbouring words always count.
    for (int reach = 1; reach == 1 || (reach <= kReach && nearby_.size() < kNearest); ++reach) {
      collect(seed / 64 - reach);
      collect(seed / 64 + reach);
    }
    const auto end = nearby_.begin() + std::min<int64_t>(std::ssize(nearby_), kNearest);
    std::nth_element(nearby_.begin(), end, nearby_.end());
    for (auto next = nearby_.begin(); next != end; ++next) propose(next->second);
  }

  void admit(int row, Group& group) {
    group.rows.push_back(row);
    const std::span<const uint64_t> bits = granules_.present[row];
    added_.clear();
    for (int word = 0; word < std::ssize(bits); ++word) {
      if (const uint64_t added = bits[word] & ~union_[word]; added != 0) {
        added_.emplace_back(word, added);
        union_[word] |= added;
      }
    }
    if (std::ssize(group.rows) == capacity_) return;
    for (Candidate& candidate : candidates_) {
      const std::span<const uint64_t> other = granules_.present[candidate.row];
      for (const auto& [word, added] : added_) candidate.overlap += count_ones(other[word] & added);
    }
  }

  // The length that the group would have with this row.
  [[nodiscard]] int length_with(int row) const {
    const std::span<const uint64_t> bits = granules_.present[row];
    const int words = granules_.part_words();
    int longest = 0;
    for (int part = 0; part < granules_.parts; ++part) {
      int length = 0;
      for (int word = part * words; word < (part + 1) * words; ++word) {
        length += count_ones(union_[word] | bits[word]);
      }
      longest = std::max(longest, length);
    }
    return longest;
  }

  Group grow(int seed) {
    const auto take = [&](int row) { ungrouped_[row / 64] &= ~(uint64_t{1} << row % 64); };
    take(seed);
    candidates_.clear();
    if (capacity_ > 1) {
      propose_longest();
      const int64_t length = lengths_[seed], samples = std::min<int64_t>(length, kSampledColumns);
      for (int sample = 0; sample < samples; ++sample) {
        const auto rank =
            static_cast<int>(sample * (length - 1) / std::max<int64_t>(samples - 1, 1));
        propose_nearest(seed, find_one(granules_.present[seed], rank));
      }
    }

    Group group{};
    std::ranges::fill(union_, 0);
    admit(seed, group);
    while (std::ssize(group.rows) < capacity_ && !candidates_.empty()) {
      // Of equal overlaps, the shorter row adds less.
      const auto best = std::ranges::min_element(candidates_, {}, [&](const Candidate& next) {
        return std::tuple(-next.overlap, lengths_[next.row], std::abs(next.row - seed), next.row);
      });
      const auto [row, overlap] = *best;
      // An unrelated row may only use up the last step: a further one is no cheaper here than in a
      // group of its own, where it may be shared.
      if (overlap == 0 && length_with(row) > round_up(length_with(seed), step_)) break;
      candidates_.erase(best);
      take(row);
      admit(row, group);
    }
    std::ranges::sort(group.rows);
    group.length = length_with(seed);
    return group;
  }

  const Granules& granules_;
  int capacity_, step_;  // in granules
  std::vector<int> lengths_;
  std::vector<int> waiting_;  // by rising length: every ungrouped row, and some others
  std::vector<uint64_t> ungrouped_, union_;
  std::vector<Candidate> candidates_;
  std::vector<std::pair<int, int>> nearby_;      // distance and row
  std::vector<std::pair<int, uint64_t>> added_;  // word and bits
};

struct HeadTable {
  std::vector<SlotGroup> groups;
  std::vector<ListedSlot> slots;
};

// Appends the slots that a group meets in one part of its rows.
void list_slots(const Granules& granules, const Group& group, int part, bool falling,
                std::vector<ListedSlot>& slots) {
  const int run = granules.tokens / kSlot, words = granules.part_words();
  for (int index = 0; index < words; ++index) {
    const int word = falling ? words - 1 - index : index;
    uint64_t any = 0;
    for (const int row : group.rows) any |= granules.present[row][part * words + word];
    if (any == 0) continue;
    // For each of the word's columns, the members that have it.
    const auto members_of = [&](const Bitmap& bitmap) {
      std::array<uint16_t, 64> members{};
      for (int member = 0; member < std::ssize(group.rows) && bitmap.rows() > 0; ++member) {
        const int bits = ((1 << run) - 1) << member * run;
        for_each_bit(bitmap[group.rows[member]][part * words + word], 0,
                     [&](int bit) { members[bit] |= bits; });
      }
      return members;
    };
    const auto present = members_of(granules.present), partial = members_of(granules.partial);
    while (any != 0) {
      const int bit = falling ? 63 - std::countl_zero(any) : std::countr_zero(any);
      any ^= uint64_t{1} << bit;
      for (int slot = 0; slot < run; ++slot) {
        slots.push_back({((64 * word + bit) * run + slot) * kSlot, present[bit], partial[bit]});
      }
    }
  }
}

// Appends a table for each part of the granules.
void add_heads(const Granules& granules, const GatherKind& kind, std::vector<HeadTable>& heads) {
  const int run = granules.tokens / kSlot;
  const std::vector<Group> groups = Grouper(granules, kind).run();
  HeadTable common;
  int64_t length = 0;
  for (const Group& group : groups) {
    SlotGroup entry{static_cast<int32_t>(length), group.length * run, {}};
    std::ranges::fill(entry.members, kNoSlot);
    for (int member = 0; member < std::ssize(group.rows) * run; ++member) {
      entry.members[member] = (group.rows[member / run] * run + member % run) * kSlot;
    }
    common.groups.push_back(entry);
    length += round_up(entry.count, kListMultiple);
  }
  if (length > std::numeric_limits<int32_t>::max()) {
    fail(FASTATTN_ERROR_UNSUPPORTED, "layout needs a table of ", length,
         " entries for one head, but a GPU's are limited to 2^31 - 1");
  }
  for (int part = 0; part < granules.parts; ++part) {
    std::vector<ListedSlot>& slots = heads.emplace_back(common).slots;
    slots.reserve(length);
    for (size_t index = 0; index < groups.size(); ++index) {
      const SlotGroup& entry = common.groups[index];
      list_slots(granules, groups[index], part, kind.owns_keys, slots);
      slots.resize(entry.first + round_up(entry.count, kListMultiple), kPadding);
    }
  }
}

// A group lists a slot at most once, and the groups' lists lie in their order.
std::vector<int32_t> count_ranks(std::span<const ListedSlot> slots, int32_t length) {
  std::vector<int32_t> ranks(slots.size()), visitors;
  for (auto index = std::ssize(slots) - 1; index >= 0; --index) {
    if (index % length == length - 1) visitors.clear();
    if (slots[index].start == kNoSlot) continue;
    const size_t slot = slots[index].start / kSlot;
    if (slot >= visitors.size()) visitors.resize(slot + 1);
    ranks[index] = visitors[slot]++;
  }
  return ranks;
}

// Pads the heads to one size.
HostGatherTable join_heads(const GatherKind& kind, const std::vector<HeadTable>& heads) {
  HostGatherTable table{kind, {}, {}, {}, {}};
  GatherTable& view = table.view;
  for (const HeadTable& head : heads) {
    view.count = std::max(view.count, static_cast<int32_t>(head.groups.size()));
    view.length = std::max(view.length, static_cast<int32_t>(head.slots.size()));
    if (!head.groups.empty()) view.longest = std::max(view.longest, head.groups.front().count);
  }
  SlotGroup idle{};
  std::ranges::fill(idle.members, kNoSlot);
  table.groups.reserve(heads.size() * view.count);
  table.slots.reserve(heads.size() * view.length);
  for (const HeadTable& head : heads) {
    // The bulk of the lists stay together, where they share L2.
    const int32_t median = head.groups.empty() ? 0 : head.groups[head.groups.size() / 2].count;
    const int32_t most = std::clamp(2 * median, view.longest / 16, view.longest / 8);
    const auto is_long = [&](const SlotGroup& group) { return group.count > most; };
    view.long_lists = std::max(view.long_lists,
                               static_cast<int32_t>(std::ranges::count_if(head.groups, is_long)));
    table.groups.insert(table.groups.end(), head.groups.begin(), head.groups.end());
    table.groups.insert(table.groups.end(), view.count - head.groups.size(), idle);
    table.slots.insert(table.slots.end(), head.slots.begin(), head.slots.end());
    table.slots.insert(table.slots.end(), view.length - head.slots.size(), kPadding);
  }
  if (kind.owns_keys) table.ranks = count_ranks(table.slots, view.length);
  view.ranks = table.ranks.data();
  view.groups = table.groups.data();
  view.slots = table.slots.data();
  view.groups_by_head = view.slots_by_head = heads.size() > 1;
  return table;
}

}  // namespace

std::vector<HostGatherTable> build_gather_tables(const BlockLayout& layout, int heads,
                                                 int kv_heads) {
  std::array<std::vector<HeadTable>, std::size(kKinds)> by_head;
  const auto add = [&](const Granules& granules, bool owns_keys) {
    for (size_t index = 0; index < by_head.size(); ++index) {
      if (kKinds[index].owns_keys == owns_keys) add_heads(granules, kKinds[index], by_head[index]);
    }
  };
  const int sharing = heads / kv_heads;
  for (int head = 0; head < heads; ++head) {
    Granules granules = query_granules(layout, head, 1);
    add(granules, false);
    if (head % sharing != 0) continue;
    if (sharing > 1) granules = query_granules(layout, head, sharing);
    add(key_granules(std::move(granules), sharing), true);
  }
  std::vector<HostGatherTable> tables;
  tables.reserve(by_head.size());
  for (size_t index = 0; index < by_head.size(); ++index) {
    tables.push_back(join_heads(kKinds[index], std::exchange(by_head[index], {})));
  }
  return tables;
}

}  // namespace fastattn::blocksparse
