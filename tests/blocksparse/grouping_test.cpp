// The tables of the tensor-core kernels, checked on the host: their builder is compiled in.
#include "blocksparse/grouping.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <set>
#include <span>

#include "support/numbers.h"

namespace fastattn::test {
namespace {

using fastattn::blocksparse::HostGatherTable;

struct Pattern {
  int heads, kv_heads, rows, columns, shift;
  std::function<bool(int head, int row, int column)> has;

  [[nodiscard]] std::vector<HostGatherTable> tables() const {
    const int row_words = ceil_div(columns, 32);
    std::vector<LayoutWord> words;
    for (int head = 0; head < heads; ++head) {
      int32_t count = 0;
      for (int row = 0; row < rows; ++row) {
        for (int column = 0; column < columns; ++column) {
          if (column % 32 == 0) words.push_back({0, count});
          if (!has(head, row, column)) continue;
          words.back().present |= 1U << column % 32;
          ++count;
        }
      }
      words.push_back({0, count});
    }
    return fastattn::blocksparse::build_gather_tables(
        {words.data(), heads > 1 ? rows * row_words + 1 : 0, rows, columns, row_words, shift},
        heads, kv_heads);
  }

  // How many of the four 8 x 8 quarters of a pair of slots are present.
  [[nodiscard]] int quarters(int head, int query, int key) const {
    int count = 0;
    for (const int row : {query >> shift, (query + 8) >> shift}) {
      for (const int column : {key >> shift, (key + 8) >> shift}) {
        count += row < rows && column < columns && has(head, row, column) ? 1 : 0;
      }
    }
    return count;
  }
};

using Entries = std::vector<std::array<int, 3>>;

std::vector<int> members_of(const SlotGroup& group) {
  return {group.members, std::ranges::find(group.members, kNoSlot)};
}

// The start, present and partial of each slot that the members meet, in order.
Entries expected_list(const Pattern& pattern, bool owns_keys, int head,
                      const std::vector<int>& members) {
  Entries list;
  for (int start = 0; start < (owns_keys ? pattern.rows : pattern.columns) << pattern.shift;
       start += kSlot) {
    int present = 0, partial = 0;
    for (size_t m = 0; m < members.size(); ++m) {
      const int quarters = owns_keys ? pattern.quarters(head, start, members[m])
                                     : pattern.quarters(head, members[m], start);
      present |= (quarters > 0 ? 1 : 0) << m;
      partial |= (quarters % 4 != 0 ? 1 : 0) << m;
    }
    if (present != 0) list.push_back({start, present, partial});
  }
  const int run = std::clamp(1 << pattern.shift, 16, 64);
  if (owns_keys) {
    std::ranges::stable_sort(list, std::greater(), [&](const auto& slot) { return slot[0] / run; });
  }
  return list;
}

void expect_valid_head(const Pattern& pattern, const HostGatherTable& host, int head) {
  const GatherTable& table = host.view;
  const bool owns_keys = host.kind.owns_keys;
  const int sharing = owns_keys ? pattern.heads / pattern.kv_heads : 1;
  const int leader = head / sharing * sharing;
  const size_t run = std::clamp(1 << pattern.shift, 16, 64) / kSlot;
  std::vector<int> owned;
  for (int index = 0, end = 0; index < table.count; ++index) {
    const SlotGroup& group = table.group(head, index);
    const std::vector<int> members = members_of(group);
    ASSERT_TRUE(std::ranges::is_sorted(group.members));
    ASSERT_LE(group.members[kMostMembers - 1], kNoSlot);
    ASSERT_LE(std::ssize(members) * kSlot, host.kind.tile);
    ASSERT_EQ(members.size() % run, 0);
    for (size_t m = 0; m < members.size(); ++m) {
      ASSERT_EQ(members[m] / kSlot % run, m % run);
      ASSERT_TRUE(m % run == 0 || members[m] == members[m - 1] + kSlot);
      owned.push_back(members[m]);
    }
    ASSERT_EQ(members, members_of(table.group(leader, index)));
    ASSERT_EQ(group.first, table.group(leader, index).first);
    ASSERT_LE(group.count, index > 0 ? table.group(head, index - 1).count : table.longest);
    ASSERT_EQ(group.count, table.group(leader, index).count);

    Entries want = expected_list(pattern, owns_keys, head, members), got;
    if (head == leader) {
      size_t count = want.size();
      for (int other = head + 1; other < head + sharing; ++other) {
        count = std::max(count, expected_list(pattern, owns_keys, other, members).size());
      }
      ASSERT_EQ(group.count, count);
    }
    if (group.count == 0) continue;
    want.resize(round_up(group.count, kListMultiple), {kNoSlot, 0, 0});
    ASSERT_EQ(group.first, end);
    end += static_cast<int>(want.size());
    ASSERT_LE(end, table.length);
    for (const ListedSlot& slot : std::span(table.list(head) + group.first, want.size())) {
      got.push_back({slot.start, slot.present, slot.partial});
    }
    ASSERT_EQ(got, want);
  }
  std::vector<int> all(
      ceil_div((owns_keys ? pattern.columns : pattern.rows) << pattern.shift, kSlot));
  std::ranges::generate(all, [next = -kSlot]() mutable { return next += kSlot; });
  std::ranges::sort(owned);
  EXPECT_EQ(owned, all);
}

TEST(Grouping, ListsEveryPresentPairOfSlotsOnce) {
  for (int seed = 0; seed < 35; ++seed) {
    Random random(seed);
    const int shift = 3 + seed % 5, kv_heads = random.between(1, 2);
    const int heads = kv_heads * random.between(1, 3);
    // One axis is at times longer than a word of granules, and at times empty.
    int rows = random.between(0, std::max(256 >> shift, 2)),
        columns = random.between(1, 80 * std::min(64, 1 << shift) >> shift);
    if (shift == 3) columns *= 2;
    if (seed % 2 == 1) std::swap(rows, columns);
    const double density = std::array{0.0, 0.03, 0.1, 0.3, 0.6, 0.9, 1.0}[seed % 7];
    std::vector<bool> blocks;
    blocks.reserve(heads * rows * columns);
    for (int i = 0; i < heads * rows * columns; ++i) blocks.push_back(random.chance(density));
    const Pattern pattern{
        heads, kv_heads,
        rows,  columns,
        shift, [&](int h, int r, int c) -> bool { return blocks[(h * rows + r) * columns + c]; }};
    for (const HostGatherTable& table : pattern.tables()) {
      GatherTables all{};
      ASSERT_EQ(&(all.*table.kind.field), &all.find(table.kind.owns_keys, table.kind.tile));
      ASSERT_EQ(std::ssize(table.groups), heads * table.view.count);
      ASSERT_EQ(std::ssize(table.slots), heads * table.view.length);
      for (int head = 0; head < heads; ++head) {
        SCOPED_TRACE(testing::Message()
                     << "seed " << seed << ", head " << head << ", tile " << table.kind.tile
                     << (table.kind.owns_keys ? " of keys" : " of queries"));
        expect_valid_head(pattern, table, head);
      }
    }
  }
}

constexpr int kTokens = 8192;
constexpr int kQueries128 = 1, kKeys128 = 3;

// Causal, with windows of 8 blocks of which the last is global.
std::vector<HostGatherTable> fixed_tables(int shift) {
  const auto has = [](int, int r, int c) { return c <= r && (r / 8 == c / 8 || c % 8 == 7); };
  return Pattern{1, 1, kTokens >> shift, kTokens >> shift, shift, has}.tables();
}

TEST(Grouping, FixedPatternFillsItsTilesOfQueries) {
  for (const auto& [shift, steps_per_group] : {std::pair{4, 5.375}, {5, 5.75}, {6, 6.5}}) {
    const std::vector<SlotGroup> groups = fixed_tables(shift)[kQueries128].groups;
    int steps = 0;
    for (const SlotGroup& group : groups) steps += ceil_div(group.count, 8);
    EXPECT_EQ(groups.size(), kTokens / 128) << shift;
    EXPECT_LE(steps, steps_per_group * kTokens / 128) << shift;
  }
}

TEST(Grouping, FixedPatternKeepsGlobalKeysApart) {
  const auto tables = fixed_tables(4);
  int long_groups = 0;
  for (const SlotGroup& group : tables[kKeys128].groups) long_groups += group.count > 8 ? 1 : 0;
  // The 64 global columns fill 8 groups, and every other group takes one step.
  EXPECT_EQ(long_groups, 8);
  EXPECT_LE(tables[kKeys128].view.count, 8 + 64);
}

TEST(Grouping, StridedPatternGroupsRowsOfOneResidue) {
  const auto has = [](int, int r, int c) { return std::abs(r - c) <= 1 || (r - c) % 16 == 0; };
  const auto tables = Pattern{1, 1, kTokens / 16, kTokens / 16, 4, has}.tables();
  for (const SlotGroup& group : tables[kQueries128].groups) {
    std::set<int> residues;
    for (const int start : members_of(group)) residues.insert(start / 16 % 16);
    EXPECT_EQ(residues.size(), 1);
  }
  EXPECT_EQ(tables[kQueries128].view.count, kTokens / 128);
}

}  // namespace
}  // namespace fastattn::test
