// Softmax against the oracle. One kernel serves every GPU backend.
#include "softmax/call.h"
#include "support/cases.h"

namespace fastattn::test::softmax {
namespace {

using Softmax = BackendTest;
FASTATTN_TEST_ON(Softmax, kEachDevice);

constexpr int kStorages = static_cast<int>(Storage::kReversed) + 1;

Case with_every_option(Case c) {
  c.scale = 0.7;
  c.dropout_p = 0.3;
  c.mask = c.bias = kFull;
  return c;
}

// A short row has a power of two of lanes, with four entries each. The last block is not full.
TEST_P(Softmax, SanitizeShortRows) {
  Cases cases;
  for (const int length : {1, 2, 4, 5, 8, 9, 16, 17, 32, 33, 49, 64, 65, 124, 127, 128}) {
    const Shape shape{4200 / length, length};
    cases.push_back({.shape = shape, .infinities = true, .outputs = kY});
    cases.push_back({.shape = shape, .outputs = kP, .in_place = kP, .storage = Storage::kShifted});
    cases.push_back({.shape = {3, 11, length}, .causal = true, .bias = 0b011, .float_bias = true});
    cases.push_back(with_every_option({.shape = shape, .stored = length % 3 == 1}));
  }
  check(device(), in_every_type(cases));
}

// A few rows of more than 32,768 entries are split over blocks, in parts of 8,192 or a multiple.
TEST_P(Softmax, SanitizeSplitRows) {
  Cases cases{{.shape = {2, 40960}, .outputs = kY, .in_place = kY},
              {.shape = {5, 32771}, .causal = true, .storage = Storage::kMisaligned},
              {.shape = {8, 33000}, .deviation = 30, .infinities = true},
              with_every_option({.shape = {2, 41003}, .storage = Storage::kMixed})};
  check(device(), in_every_type(cases));
}

TEST_P(Softmax, SplitRowsWithSeveralSegmentsInAPart) {
  check(device(), Cases{{.shape = {110, 32769}, .dropout_p = 0.1, .outputs = kY}});
}

// Above 128 entries, the kernel takes aligned chunks of 8, and up to 7 entries at each end.
TEST_P(Softmax, EveryLengthOfTheEnds) {
  Cases cases;
  for (int length = 129; length <= 145; ++length) {
    cases.push_back({.shape = {9, length}});
    cases.push_back(with_every_option({.shape = {9, length}, .storage = Storage::kMisaligned}));
  }
  check(device(), in_every_type(cases));
}

TEST_P(Softmax, ShortRowsAtEveryAlignment) {
  Cases cases;
  for (int length = 1; length <= 41; ++length) {
    cases.push_back({.shape = {9, length}});
    cases.push_back(with_every_option(
        {.shape = {9, length}, .seed = 1U + length, .storage = Storage::kMisaligned}));
  }
  check(device(), in_every_type(cases));
}

// Each power of two starts another size of team, and longer rows go in segments.
TEST_P(Softmax, SanitizeEveryClassOfLength) {
  Cases cases;
  for (int edge = 64; edge <= 32768; edge *= 2) {
    const int rows = edge < 2048 ? 5 : 2;
    cases.push_back({.shape = {rows, edge}, .outputs = kP});
    cases.push_back(with_every_option({.shape = {rows, edge - 1}, .in_place = kP}));
    cases.push_back({.shape = {rows, edge + 1}, .dropout_p = 0.1, .stored = true});
  }
  check(device(), in_every_type(cases));
}

TEST_P(Softmax, LongRows) {
  Cases cases;
  for (int edge = 128; edge <= 16384; edge *= 2) {
    for (const int past : {-7, 0, 7, 8, 15}) {
      cases.push_back({.shape = {3, edge + past},
                       .bias = 0b01,
                       .outputs = kY,
                       .storage = past % 2 == 0 ? Storage::kShifted : Storage::kMisaligned});
    }
  }
  cases.push_back({.shape = {5, 40001}, .infinities = true, .outputs = kY, .in_place = kY});
  cases.push_back({.shape = {2, 20000}, .causal = true, .storage = Storage::kStrided});
  cases.push_back(with_every_option({.shape = {100003}, .deviation = 8}));
  cases.push_back({.shape = {70001, 3}, .dropout_p = 0.5});
  check(device(), in_alternate_types(cases));
}

TEST_P(Softmax, SanitizeEveryRankAndStorage) {
  Cases cases;
  for (Shape shape{37}; shape.size() <= FASTATTN_MAX_RANK;
       shape.insert(shape.begin(), 2 + std::ssize(shape) % 2)) {
    for (int storage = 0; storage < kStorages; ++storage) {
      Case c = with_every_option({.shape = shape,
                                  .causal = shape.size() > 1 && storage % 2 == 1,
                                  .seed = shape.size(),
                                  .stored = storage % 3 == 0,
                                  .storage = static_cast<Storage>(storage)});
      c.mask = 0b01010;
      c.bias = 0b10100;
      cases.push_back(c);
    }
  }
  cases.push_back({.shape = {3, 1, 1, 5, 1, 9}, .causal = true, .dropout_p = 0.5});
  check(device(), in_alternate_types(cases));
}

TEST_P(Softmax, EveryBroadcast) {
  Cases cases;
  for (int axes = 0; axes < 16; ++axes) {
    for (const bool zero_strides : {false, true}) {
      const Shape shape{2, 3, 5, zero_strides ? 43 : 48};
      cases.push_back({.shape = shape, .mask = axes, .zero_strides = zero_strides});
      cases.push_back({.shape = shape, .scale = 0.25, .bias = axes, .zero_strides = zero_strides});
      cases.push_back({.shape = shape,
                       .mask = 15 - axes,
                       .bias = axes,
                       .float_bias = true,
                       .zero_strides = zero_strides});
    }
  }
  check(device(), in_alternate_types(cases));
}

TEST_P(Softmax, Causal) {
  Cases cases;
  for (const auto& [queries, keys] :
       {std::pair{1, 1}, {1, 50}, {50, 1}, {40, 40}, {9, 131}, {70, 21}, {3, 1100}}) {
    cases.push_back({.shape = {3, queries, keys}, .causal = true});
    cases.push_back(with_every_option({.shape = {queries, keys}, .causal = true}));
  }
  check(device(), in_every_type(cases));
}

TEST_P(Softmax, SanitizeEverySubsetOfOutputs) {
  Cases cases;
  for (int outputs = 1; outputs < 8; ++outputs) {
    for (const int in_place : {0, kP, kY}) {
      if ((outputs & in_place) != in_place) continue;
      for (const double p : {0.0, 0.4}) {
        Case c{.shape = {7, 75}, .dropout_p = p, .outputs = outputs, .in_place = in_place};
        cases.push_back(c);
        c.shape = {};
        c.batch = ragged({3, 0, 9}, {21, 4, 8});
        c.slack = 11;
        cases.push_back(c);
      }
    }
  }
  check(device(), in_alternate_types(cases));
}

TEST_P(Softmax, ExtremeScores) {
  const Shape shape{20, 77};
  check(device(), in_every_type(Cases{
                      {.shape = shape, .shift = -20000},
                      {.shape = shape, .causal = true, .shift = 20000},
                      {.shape = shape, .mask = kFull, .deviation = 10000},
                      {.shape = shape, .scale = 30, .deviation = 1},
                      {.shape = shape, .scale = 0, .mask = kFull, .bias = kFull},
                      {.shape = shape, .causal = true, .scale = -1.5, .mask = kFull},
                      {.shape = shape, .infinities = true},
                      {.shape = shape, .scale = -1, .bias = kFull, .infinities = true},
                      with_every_option({.shape = shape, .float_bias = true, .infinities = true}),
                  }));
}

// The reference's M is that of one row on the CPU, whatever the backend, shape and strides.
TEST_P(Softmax, DropoutStoredOrDrawnAgain) {
  Cases cases;
  for (const double p : {0.0, 0.001, 0.1, 0.5, 0.999, 1.0}) {
    for (const bool stored : {false, true}) {
      cases.push_back({.shape = {3, 11, 203},
                       .dropout_p = p,
                       .seed = 1ULL << 40,
                       .stored = stored,
                       .storage = stored ? Storage::kMixed : Storage::kGaps,
                       .rng_pointers = stored});
      cases.push_back({.batch = ragged({9, 0, 31}, {70, 3, 31}),
                       .dropout_p = p,
                       .seed = 0xFEDCBA9876543210,
                       .stored = stored});
    }
  }
  check(device(), in_alternate_types(cases));
}

TEST_P(Softmax, SanitizeRagged) {
  const Batch batch = ragged({5, 0, 33, 1, 7, 0, 2}, {9, 4, 33, 1, 0, 0, 301}, 3);
  Cases cases;
  for (int storage = 0; storage < kStorages - 1; ++storage) {
    const Case c{.batch = batch,
                 .heads = 3,
                 .slack = 1001 * (storage % 3),
                 .causal = storage % 2 == 1,
                 .float_bias = storage > 2,
                 .stored = storage == 2,
                 .storage = static_cast<Storage>(storage),
                 .pooled = storage == 1};
    cases.push_back(c);
    cases.push_back(with_every_option(c));
  }
  cases.push_back({.batch = batch, .mask = kFull});
  cases.push_back({.batch = batch, .bias = kFull, .infinities = true});
  check(device(), in_every_type(cases));
}

TEST_P(Softmax, RaggedTinyAndLongSequences) {
  Random random(3);
  Lengths queries(5000), keys(5000);
  for (int& length : queries) length = random.between(0, 3);
  for (int& length : keys) length = random.between(0, 5);
  const Batch mixed =
      ragged({3, 1, 40, 2, 0, 1, 2, 90, 1}, {5, 17001, 129, 4097, 9, 1, 1025, 7, 8200});
  check(device(), in_alternate_types(Cases{
                      {.batch = ragged(queries, keys), .causal = true},
                      with_every_option({.batch = ragged(queries, keys), .slack = 30000}),
                      {.batch = ragged(Lengths(9000, 1)), .heads = 1},
                      {.batch = mixed, .causal = true, .in_place = kP},
                      with_every_option({.batch = mixed, .storage = Storage::kMisaligned}),
                      {.batch = ragged({128, 64}, {256, 512}), .dropout_p = 0.1},
                  }));
}

TEST_P(Softmax, SanitizeEmpty) {
  check(device(), {
                      with_every_option({.shape = {0}}),
                      with_every_option({.shape = {3, 0}, .causal = true}),
                      with_every_option({.shape = {2, 0, 9}}),
                      with_every_option({.batch = ragged({})}),
                      with_every_option({.batch = ragged({}), .slack = 20}),
                      with_every_option({.batch = ragged({0, 4}, {3, 0})}),
                      with_every_option({.batch = ragged({0, 4}, {3, 0}), .slack = 9000}),
                  });
}

TEST_P(Softmax, SanitizeFaults) {
  Cases cases;
  for (const Lengths& bad : kBadOffsets) {
    cases.push_back({.batch = from_offsets(40, 40, bad, kGoodOffsets), .slack = 5});
    cases.push_back(
        {.batch = from_offsets(40, 40, kGoodOffsets, bad), .causal = true, .in_place = kP});
    cases.push_back(with_every_option({.batch = from_offsets(40, 40, bad, bad), .slack = 500}));
  }
  // The sequences have 50, 0, 19602 and 18 scores.
  for (const int missing : {1, 18, 19, 19620, 19670}) {
    cases.push_back({.batch = ragged({5, 0, 99, 3}), .slack = -missing, .dropout_p = 0.5});
  }
  check(device(), in_alternate_types(cases));
}

Case draw_case(uint64_t seed) {
  Random random(seed);
  Case c{.dtype = random.pick({kHalf, kBfloat, kFloat}), .seed = seed};
  const int keys = random.pick({20, 70, 140, 300, 1100}), rows = 2 + 1000 / keys;
  if (random.chance(0.4)) {
    Lengths lengths_q(random.between(1, 5)), lengths_k = lengths_q;
    for (int& length : lengths_q) length = draw_length(random, rows);
    for (int& length : lengths_k) length = draw_length(random, keys);
    c.batch = ragged(lengths_q, lengths_k, random.pick({0, 0, 3}));
    c.heads = random.between(1, 3);
    c.slack = random.pick({0, 0, 1, 700});
  } else {
    for (int axis = random.between(0, 3); axis > 0; --axis) c.shape.push_back(random.between(1, 3));
    c.shape.push_back(random.between(1, rows));
    c.shape.push_back(draw_length(random, keys));
  }
  c.causal = random.chance(0.3);
  if (random.chance(0.5)) c.scale = random.pick({0.125, 1.7, 0.0, -0.4});
  if (random.chance(0.4)) c.dropout_p = random.pick({0.05, 0.3, 0.75});
  if (random.chance(0.4)) c.mask = random.between(0, 31);
  if (random.chance(0.4)) c.bias = random.between(0, 31);
  c.float_bias = random.chance(0.5);
  c.zero_strides = random.chance(0.3);
  c.deviation = random.pick({2.0, 0.1, 12.0});
  c.shift = random.pick({0, 0, -200, 90});
  c.infinities = random.chance(0.2);
  c.outputs = random.between(1, 7);
  c.in_place = c.outputs & random.pick({0, kP, kY});
  c.stored = random.chance(0.4);
  if (random.chance(0.6)) c.storage = static_cast<Storage>(random.between(0, kStorages - 1));
  c.rng_pointers = random.chance(0.2);
  c.pooled = random.chance(0.3);
  return c;
}

TEST_P(Softmax, PropertyRandomCases) { check(device(), random_cases(draw_case)); }

}  // namespace
}  // namespace fastattn::test::softmax
