// The delta rule against the oracle. The tuned kernels take chunks of 16 to 64 tokens and split
// long sequences. The general one stages 8 tokens, keeps the state of every 32nd for backward, and
// takes bands of 32 or 64 values.
#include "delta/rule.h"

namespace fastattn::test::delta {
namespace {

using DeltaRule = BackendTest;
FASTATTN_TEST_ON(DeltaRule, kEveryBackend);

constexpr int kStorages = static_cast<int>(Storage::kStrided) + 1;
constexpr int kStateStorages = static_cast<int>(StateStorage::kUnlike) + 1;
constexpr int kCarries = static_cast<int>(Carry::kNone) + 1;

Rules with_every_gate(const Rules& cases) {
  return with_gates(cases, {Gate::kNone, Gate::kPerHead, Gate::kPerChannel});
}

TEST_P(DeltaRule, Smoke) {
  check(device(), with_every_gate({{.keys = 128, .batch = full(1, 64), .carry = Carry::kFresh},
                                   {.keys = 128, .batch = full(1, 150)},
                                   {.batch = full(2, 150), .decay = Decay::kModel}}));
}

TEST_P(DeltaRule, SanitizeEveryType) {
  const Rules cases{{.keys = 128, .key_heads = 1, .group = 2, .batch = with_lengths(70, {70, 3})},
                    {.batch = with_margin({67, 0, 5}), .float_decay = true, .float_beta = true}};
  check(device(), in_every_type(with_every_gate(cases)));
}

TEST_P(DeltaRule, SanitizeHeadSizes) {
  Rules cases;
  for (const auto& [keys, values] : {std::pair{1, 1},
                                     {5, 3},
                                     {8, 8},
                                     {16, 33},
                                     {32, 32},
                                     {40, 72},
                                     {64, 128},
                                     {128, 64},
                                     {96, 192},
                                     {65, 65},
                                     {129, 20},
                                     {64, 256},
                                     {256, 64},
                                     {256, 256}}) {
    // A single channel has no direction, so its normalised gradient is only rounding.
    cases.push_back(
        {.keys = keys, .values = values, .batch = ragged({66, 3}), .normalize = keys > 1});
  }
  check(device(), in_alternate_types(with_gates(cases)));
}

TEST_P(DeltaRule, LengthsAtChunkEdges) {
  Rules cases;
  for (const int tokens : {1, 2, 3, 8, 9, 15, 16, 17, 32, 33, 63, 64, 65, 128, 129})
    cases.push_back(
        {.keys = tokens % 2 == 0 ? 64 : 128, .batch = full(tokens < 7 ? 4 : 1, tokens)});
  const Lengths lengths{65, 0, 1, 33, 16, 64, 15, 127, 0, 48, 31};
  cases.push_back({.batch = with_lengths(130, lengths)});
  cases.push_back({.batch = with_margin(lengths)});
  check(device(), in_alternate_types(with_gates(cases)));
}

TEST_P(DeltaRule, GroupsAndOptions) {
  const Batch batch = with_margin({70, 21});
  const Rules cases{{.group = 2, .batch = batch},
                    {.keys = 128, .key_heads = 1, .group = 3, .batch = batch, .normalize = false},
                    {.key_heads = 3, .group = 2, .batch = batch, .scale = -1.5},
                    {.batch = batch, .normalize = false, .scale = 0.02},
                    {.batch = batch, .most_beta = 2, .float_beta = true},
                    {.batch = batch, .beta = 0},
                    {.batch = batch, .beta = 2}};
  check(device(), in_alternate_types(with_every_gate(cases)));
}

// The smallest is of the order of the epsilon under the root.
TEST_P(DeltaRule, NormalizesAnyMagnitude) {
  Rules cases;
  for (const double magnitude : {0.0, 1e-4, 0.02, 300.0})
    cases.push_back({.batch = full(1, 70), .scale = 0.01, .magnitude = magnitude});
  check(device(), in_every_type(with_gates(cases)));
}

// The middle levels straddle those where the product of a chunk's decays leaves a type's range.
TEST_P(DeltaRule, DecayLevels) {
  Rules cases;
  for (const double level :
       {0.0, -1e-4, -0.2, -0.7, -1.5, -5.5, -12.0, -25.0, -100.0, -kInfinity}) {
    cases.push_back(
        {.batch = full(1, 100), .decay = Decay::kLevel, .level = level, .float_decay = level < -1});
  }
  check(device(), with_gates(cases));
  check(device(), in_alternate_types(with_gates(cases)));
}

TEST_P(DeltaRule, StrongDecayAtSingleTokens) {
  const Rules cases{{.keys = 128, .batch = full(1, 140), .decay = Decay::kRare},
                    {.batch = ragged({90, 50}), .decay = Decay::kMixed, .float_decay = true},
                    {.batch = full(1, 140), .decay = Decay::kModel}};
  check(device(), in_every_type(with_gates(cases)));
}

// A chunk's triangular system is then far from the identity.
TEST_P(DeltaRule, RepeatedKeys) {
  Rules cases;
  for (const Repeats repeats : {Repeats::kKeys, Repeats::kTokens}) {
    for (const std::optional<double> beta : {std::optional<double>{}, {1.0}, {1.9}}) {
      for (const double noise : {0.0, 0.05}) {
        cases.push_back({.keys = noise == 0 ? 128 : 64,
                         .batch = full(1, 140),
                         .beta = beta,
                         .repeats = repeats,
                         .noise = noise});
      }
    }
  }
  check(device(), with_every_gate(cases));
}

TEST_P(DeltaRule, LongSequences) {
  const Rules cases{
      {.key_heads = 1, .batch = full(1, 4100), .decay = Decay::kLevel, .level = 0},
      {.keys = 128, .key_heads = 1, .batch = full(1, 2100), .decay = Decay::kLevel, .level = -2e-3},
      {.dtype = kHalf, .key_heads = 1, .group = 2, .batch = with_margin({40, 1700, 0, 900})},
      {.key_heads = 1,
       .batch = with_lengths(2200, {70, 2100}),
       .carry = Carry::kInPlace,
       .decay = Decay::kRare}};
  check(device(), with_gates(cases));
}

TEST_P(DeltaRule, StatesAndStorage) {
  Rules cases;
  for (int i = 0; i < kCarries * kStateStorages; ++i) {
    cases.push_back({.values = i % 2 == 0 ? 64 : 128,
                     .batch = i % 4 < 2 ? with_lengths(70, {70, 0}) : with_margin({0, 70}),
                     .carry = static_cast<Carry>(i % kCarries),
                     .gate = kGates.at(i / 2 % 3),
                     .storage = static_cast<Storage>(i / kStateStorages % kStorages),
                     .state_storage = static_cast<StateStorage>(i % kStateStorages),
                     .pooled = i % 3 == 0});
  }
  check(device(), in_alternate_types(cases));
}

TEST_P(DeltaRule, SanitizeDecoding) {
  Rules cases;
  for (const auto& [keys, values] :
       {std::pair{128, 128}, {64, 128}, {96, 36}, {256, 68}, {12, 4}}) {
    for (const StateStorage storage : {StateStorage::kContiguous, StateStorage::kTransposed}) {
      const size_t turn = cases.size() % 3;
      cases.push_back(
          {.keys = keys,
           .values = values,
           .key_heads = 1,
           .group = 2,
           .batch = std::array{full(3, 1), with_lengths(2, {2, 0, 1}), ragged({1, 4, 0})}.at(turn),
           .slots = keys % 64 == 0 ? Lengths{4, turn == 0 ? -1 : 2, 0} : Lengths{},
           .carry = turn == 0 ? Carry::kInPlace : Carry::kBoth,
           .decay = Decay::kModel,
           .float_decay = turn == 1,
           .normalize = keys != 64,
           .state_storage = storage});
    }
  }
  check(device(), in_alternate_types(with_every_gate(cases)));
}

// There are more blocks than the distance by which they prefetch.
TEST_P(DeltaRule, SanitizeDecodingManySequences) {
  Lengths slots(120);
  for (int b = 0; b < std::ssize(slots); ++b) slots[b] = b % 9 == 0 ? -1 : 121 - b;
  const Rules cases{{.keys = 8, .batch = ragged(Lengths(slots.size(), 1)), .slots = slots},
                    {.keys = 8, .batch = full(120, 1), .state_storage = StateStorage::kTransposed}};
  check(device(), with_every_gate(cases));
}

TEST_P(DeltaRule, SanitizeSlots) {
  const Rules cases{{.batch = ragged({80, 1, 0, 9}), .slots = {5, 0, 2, -1}},
                    {.keys = 128, .batch = with_lengths(70, {70, 2}), .slots = {3, 1}},
                    {.batch = full(2, 70), .slots = {-1, -7}}};
  check(device(), in_alternate_types(with_gates(cases)));
}

TEST_P(DeltaRule, SanitizeEmptyBatches) {
  Rules cases;
  for (const Batch& batch : {full(0, 5), full(2, 0), ragged({0, 0}), with_offsets(90, {4}),
                             with_lengths(70, {0, 0}), with_margin({0})})
    cases.push_back({.batch = batch});
  check(device(), with_gates(cases));
}

TEST_P(DeltaRule, SanitizeFaults) {
  Rules cases;
  for (const Lengths& offsets : kBadOffsets) cases.push_back({.batch = with_offsets(40, offsets)});
  for (const int tokens : {1, 70}) {
    cases.push_back({.batch = with_lengths(tokens, {tokens, tokens + 1, -1})});
    cases.push_back({.batch = full(3, tokens), .slots = {1, 5, 0}});
    cases.push_back({.batch = full(3, tokens), .slots = {2, 0, 2}});
    cases.push_back({.batch = full(3, tokens), .slots = {2, 0, 1}, .growths = {{1, 0, 1}}});
    for (const Carry carry : {Carry::kBoth, Carry::kInPlace}) {
      cases.push_back(
          {.group = 2, .batch = full(2, tokens), .carry = carry, .growths = {{1, tokens - 1, 2}}});
    }
  }
  cases.push_back({.batch = with_margin({20, 1200}), .growths = {{1, 1100, 0, kInfinity}}});
  // Past the length it is none.
  cases.push_back({.batch = with_lengths(70, {70, 9}), .growths = {{1, 9, 0}}});
  check(device(), with_gates(cases));
}

Rule draw_rule(uint64_t seed) {
  Random random(seed);
  Lengths lengths(random.between(1, 3));
  for (int& length : lengths) length = draw_length(random, 70);
  lengths.front() = std::max(lengths.front(), 20);  // enough for a root mean square to be steady
  Rule c{.dtype = random.pick({kHalf, kBfloat, kBfloat, kFloat}),
         .keys = random.pick({16, 32, 64, 64, 128, random.between(8, 80)}),
         .values = random.pick({16, 32, 64, 64, random.between(8, 80)}),
         .key_heads = random.between(1, 2),
         .batch = random.chance(0.5) ? with_margin(lengths) : with_lengths(70, lengths),
         .carry = static_cast<Carry>(random.between(0, kCarries - 1)),
         .gate = kGates.at(random.between(0, 2)),
         .decay = random.pick({Decay::kSlow, Decay::kModel, Decay::kRare}),
         .most_beta = random.pick({1.0, 2.0}),
         .float_decay = random.chance(0.5),
         .float_beta = random.chance(0.5),
         .normalize = random.chance(0.7),
         .seed = seed,
         .storage = static_cast<Storage>(random.between(0, kStorages - 1)),
         .state_storage = static_cast<StateStorage>(random.between(0, kStateStorages - 1)),
         .pooled = random.chance(0.3)};
  c.group = 3 - c.key_heads;
  return c;
}

TEST_P(DeltaRule, Property) { check(device(), random_cases(draw_rule)); }

}  // namespace
}  // namespace fastattn::test::delta
