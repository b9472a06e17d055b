// The six products against the oracle. The tuned tiles have 64 or 128 tokens and features.
#include <numeric>

#include "staged/call.h"
#include "support/cases.h"

namespace fastattn::test::staged {
namespace {

using Staged = BackendTest;
FASTATTN_TEST_ON(Staged, kUpToSm80);

constexpr int kStorages = static_cast<int>(Storage::kStrided) + 1;

TEST_P(Staged, SanitizeEveryStorage) {
  Cases cases;
  for (const Batch& batch : {padded(2, 19, 24), ragged({19, 0, 5, 3}, {27, 4, 0, 9}, 2)}) {
    Case c{.head_dim = 24, .heads = 3, .batch = batch};
    for (int storage = 0; storage < kStorages; ++storage) {
      c.storage = static_cast<Storage>(storage);
      c.separately = storage % 2 == 1;
      cases.push_back(c);
    }
    c.storage = Storage::kHeadMajor;
    for (const Scores scores : {Scores::kMisaligned, Scores::kStrided}) {
      c.scores = scores;
      cases.push_back(c);
    }
  }
  check(device(), in_every_type(cases));
}

TEST_P(Staged, SanitizeSeveralTiles) {
  check(device(),
        in_every_type(Cases{
            {.head_dim = 136, .heads = 1, .batch = ragged({131, 3}, {135, 7}), .slack = 9},
            {.head_dim = 72, .batch = padded(2, 65, 136), .storage = Storage::kSequenceMajor},
        }));
}

TEST_P(Staged, LengthsAtTileEdges) {
  Cases cases;
  for (const int queries : {1, 17, 63, 64, 65, 128, 129}) {
    cases.push_back({.head_dim = 16,
                     .heads = 1,
                     .batch = ragged(Lengths(8, queries), {1, 7, 63, 64, 65, 127, 128, 129})});
    cases.push_back({.head_dim = 16, .batch = padded(2, queries, 264 - queries)});
    cases.push_back({.head_dim = 16,
                     .batch = padded(2, 257 - queries, 8 * (queries % 19)),
                     .storage = Storage::kHeadMajor});
  }
  cases.push_back({.head_dim = 8, .batch = ragged({2, 3001}, {2999, 3})});
  cases.push_back({.head_dim = 8, .batch = padded(1, 8, 4096), .storage = Storage::kHeadMajor});
  check(device(), in_alternate_types(cases));
}

// Rows start at every offset within 32 bytes, and end on either side of a step's last key.
TEST_P(Staged, RowsAtEveryAlignment) {
  Cases cases;
  for (const int first : {49, 113, 241}) {
    Lengths keys(17);
    std::iota(keys.begin(), keys.end(), first);
    for (const int dim : {8, 72})
      cases.push_back({.head_dim = dim, .heads = 1, .batch = ragged(Lengths(17, 75), keys)});
  }
  for (const int keys : {56, 64, 256})
    cases.push_back({.head_dim = 8, .batch = padded(2, 140, keys), .scores = Scores::kMisaligned});
  cases.push_back({.head_dim = 8, .heads = 1, .batch = ragged({1, 140, 140}, {8, 256, 512})});
  cases.push_back({.head_dim = 72, .batch = ragged({70, 3}, {136, 8})});
  for (size_t i = 0; i < cases.size(); ++i) cases[i].dtype = i % 3 == 0 ? kBfloat : kHalf;
  check(device(), cases);
}

TEST_P(Staged, HeadSizes) {
  Cases cases;
  for (const int dim : {1, 2, 7, 8, 12, 33, 40, 56, 64, 65, 72, 96, 128, 136, 200, 256, 264, 300}) {
    cases.push_back(
        {.head_dim = dim, .batch = ragged({21, 6}, {13, 35}), .storage = Storage::kPacked});
    cases.push_back({.head_dim = dim, .batch = padded(2, 9, 16), .storage = Storage::kHeadMajor});
  }
  check(device(), in_every_type(cases));
}

TEST_P(Staged, Scales) {
  Cases cases;
  for (const double scale : {1.0, 0.0, -0.3, 20.0}) {
    cases.push_back({.batch = ragged({21, 6}), .scale = scale});
    cases.push_back({.batch = padded(2, 9, 16), .scale = scale, .storage = Storage::kHeadMajor});
  }
  check(device(), in_every_type(cases));
}

// A tile reaches into the next sequence's rows and scores, where 0 times NaN would show.
TEST_P(Staged, NansStayInTheirSequence) {
  Cases cases;
  for (const Batch& batch : {ragged({5, 9, 67, 3, 1, 30, 8}, {11, 3, 131, 9, 1, 20, 8}, 1),
                             padded(3, 9, 13), padded(3, 9, 24)}) {
    for (const Storage storage : {Storage::kPacked, Storage::kHeadMajor}) {
      cases.push_back({.head_dim = 24, .batch = batch, .nan_neighbours = true, .storage = storage});
    }
  }
  check(device(), in_every_type(cases));
}

TEST_P(Staged, ThousandsOfSequences) {
  Random random(3);
  Lengths queries(3000), keys(3000);
  for (int& length : queries) length = random.between(0, 3);
  for (int& length : keys) length = random.between(0, 3);
  queries[1500] = keys[1500] = 150;
  check(device(),
        {
            {.head_dim = 8, .batch = ragged(queries, keys), .slack = 30000, .pooled = true},
            // More matrices than one axis of a grid holds.
            {.dtype = kFloat,
             .head_dim = 4,
             .heads = 11,
             .batch = padded(6000, 1, 4),
             .storage = Storage::kHeadMajor},
        });
}

TEST_P(Staged, SanitizeEmpty) {
  Cases cases;
  for (const Batch& batch : {padded(0, 8, 8), padded(2, 0, 8), padded(2, 8, 0), ragged({}),
                             ragged({}, {}, 2), ragged({0, 4}, {3, 0}), ragged({0}, {5})}) {
    cases.push_back({.head_dim = 8, .batch = batch, .storage = Storage::kHeadMajor});
    cases.push_back({.head_dim = 8, .batch = batch, .slack = 50, .separately = true});
  }
  cases.push_back({.heads = 0, .batch = padded(2, 8, 8)});
  cases.push_back({.heads = 0, .batch = ragged({3, 4})});
  cases.push_back({.heads = 0, .batch = ragged({3, 4}), .slack = 5});
  check(device(), in_alternate_types(cases));
}

TEST_P(Staged, SanitizeFaults) {
  Cases cases;
  for (const Lengths& bad : kBadOffsets) {
    cases.push_back({.head_dim = 16, .batch = from_offsets(40, 40, bad, kGoodOffsets), .slack = 5});
    cases.push_back({.head_dim = 72,
                     .batch = from_offsets(40, 40, kGoodOffsets, bad),
                     .storage = Storage::kPacked,
                     .separately = true});
  }
  // The sequences have 50, 0, 19602 and 18 scores.
  for (const int missing : {1, 18, 19, 19620, 19670}) {
    cases.push_back({.head_dim = 8, .batch = ragged({5, 0, 99, 3}), .slack = -missing});
  }
  // Nothing can be addressed, but the fault must still be seen.
  cases.push_back({.batch = from_offsets(0, 0, {0, 1}, {0, 0})});
  check(device(), in_alternate_types(cases));
}

Case draw_case(uint64_t seed) {
  Random random(seed);
  Case c{.dtype = random.pick({kHalf, kBfloat, kHalf, kBfloat, kFloat}), .seed = seed};
  const int longest = random.pick({20, 20, 70, 140}), widest = longest == 20 ? 160 : 40;
  c.head_dim = random.chance(0.8) ? 8 * random.between(1, widest / 8) : random.between(1, widest);
  c.heads = random.between(1, longest > 70 ? 2 : 3);
  Lengths queries(random.between(1, 3)), keys = queries;
  for (int& length : queries) length = draw_length(random, longest);
  for (int& length : keys) length = draw_length(random, longest);
  c.batch = ragged(queries, keys, random.pick({0, 0, 3}));
  if (random.chance(0.4)) {
    c.batch = padded(c.batch.size, queries[0], random.chance(0.5) ? keys[0] : keys[0] / 8 * 8 + 8);
  }
  c.slack = random.pick({0, 0, 1, 700});
  c.nan_neighbours = random.chance(0.15);
  if (random.chance(0.3)) c.scale = random.pick({1.0, 0.05, -0.4});
  c.storage = static_cast<Storage>(random.between(0, kStorages - 1));
  if (random.chance(0.3)) c.scores = random.pick({Scores::kMisaligned, Scores::kStrided});
  c.separately = random.chance(0.3);
  c.pooled = random.chance(0.5);
  return c;
}

TEST_P(Staged, PropertyRandomCases) { check(device(), random_cases(draw_case)); }

}  // namespace
}  // namespace fastattn::test::staged
