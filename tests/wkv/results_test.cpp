// Forward and backward against the oracle. The tuned kernels take chunks of 16 tokens, and with few
// heads split a sequence of more than 384 into segments. The general one stages 8 tokens, and its
// backward keeps the state of every 32nd.
#include <numeric>

#include "wkv/call.h"

namespace fastattn::test::wkv {
namespace {

using Wkv67 = BackendTest;
FASTATTN_TEST_ON(Wkv67, kEveryBackend);

constexpr int kStorages = static_cast<int>(Storage::kStrided) + 1;
constexpr int kStateStorages = static_cast<int>(StateStorage::kUnlike) + 1;
constexpr int kCarries = static_cast<int>(Carry::kNone) + 1;
constexpr std::array kMixtures{Decay::kRare, Decay::kPerChannel, Decay::kPerToken,
                               Decay::kPerElement};

TEST_P(Wkv67, Smoke) {
  const Cases cases{{.batch = full(1, 16), .carry = Carry::kFresh, .decay = Decay::kMild},
                    {.batch = full(2, 48)}};
  check(device(), in_every_type(in_versions(cases)));
}

TEST_P(Wkv67, SanitizeEveryType) {
  const Cases cases{
      {.batch = with_lengths(35, {35, 3})},
      {.size = 40, .batch = with_margin({19, 0, 5}), .float_decay = true},
      {.size = 32, .batch = full(1, 33), .decay = Decay::kPerElement, .float_u = true}};
  check(device(), in_every_type(in_versions(cases, {5, 6, 7})));
}

TEST_P(Wkv67, LengthsAtChunkEdges) {
  Cases cases;
  for (const int tokens : {1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 97}) {
    cases.push_back({.batch = full(tokens < 7 ? 4 : 1, tokens), .float_decay = tokens % 3 == 0});
  }
  const Lengths lengths{17, 0, 1, 33, 8, 16, 15, 32, 0, 9, 47};
  cases.push_back({.size = 32, .batch = with_lengths(49, lengths)});
  cases.push_back({.size = 32, .batch = with_margin(lengths)});
  check(device(), in_alternate_types(in_versions(cases)));
}

TEST_P(Wkv67, SanitizeHeadSizes) {
  Cases cases;
  for (const int size : {1, 5, 8, 16, 40, 56, 64, 65, 128}) {
    cases.push_back({.size = size, .batch = ragged({34, 3})});
  }
  check(device(), in_every_type(in_versions(cases)));
}

// The middle levels straddle those where the product of a chunk's decays leaves a type's range.
TEST_P(Wkv67, DecayLevels) {
  Cases cases;
  for (const double level :
       {0.0, -1e-4, -0.6, -0.75, -1.5, -3.0, -5.5, -7.0, -12.0, -25.0, -6e4, -kInfinity}) {
    cases.push_back({.size = 32,
                     .batch = full(1, 41),
                     .decay = Decay::kLevel,
                     .level = level,
                     .float_decay = cases.size() % 2 == 1});
  }
  check(device(), in_every_type(in_versions(cases, {5, 6, 7})));
}

// On Hopper, a head or segment with no log_decay below -1 has its own kernel for the gradients.
TEST_P(Wkv67, SanitizeEdgeOfMildDecays) {
  Cases cases;
  for (const double level : {-1.0, -1.004}) {
    for (const Batch& batch : {with_lengths(50, {50, 1, 16}), with_margin({3, 400})}) {
      cases.push_back({.heads = 2,
                       .batch = batch,
                       .carry = batch.ragged ? Carry::kInPlace : Carry::kNone,
                       .decay = Decay::kLevel,
                       .level = level,
                       .float_decay = batch.ragged});
    }
  }
  // Some segments are mild and others are not.
  cases.push_back({.heads = 2, .batch = full(1, 900), .decay = Decay::kRare});
  cases.push_back({.heads = 8, .batch = full(2, 24), .decay = Decay::kRare});
  for (const KeyRun::Repeats repeats : {KeyRun::kKeys, KeyRun::kTokensAndDy}) {
    cases.push_back({.heads = 4,
                     .batch = full(1, 100),
                     .decay = Decay::kLevel,
                     .level = -1,
                     .run = KeyRun{repeats, 1.9}});
  }
  check(device(), cases);
}

TEST_P(Wkv67, DecayMixtures) {
  Cases cases;
  for (const Decay decay : kMixtures) {
    cases.push_back({.batch = full(1, 70), .decay = decay});
    cases.push_back({.size = 32, .batch = ragged({37, 18}), .decay = decay, .float_decay = true});
  }
  check(device(), in_every_type(in_versions(cases)));
}

TEST_P(Wkv67, ZeroDecayErasesAHugeState) {
  Cases cases;
  for (const int token : {0, 5, 15, 16}) {
    cases.push_back({.size = 32, .batch = full(1, 40), .decay = Decay::kMild, .erase_at = token});
  }
  // Here the huge state crosses segments first.
  cases.push_back({.size = 32,
                   .heads = 2,
                   .batch = full(1, 400),
                   .decay = Decay::kLevel,
                   .level = -1e-2,
                   .erase_at = 130});
  check(device(), in_every_type(in_versions(cases)));
}

// The chunk's triangular system is then far from the identity.
TEST_P(Wkv67, RepeatedTokens) {
  check(device(),
        in_every_type(Cases{
            {.batch = full(1, 100), .repeated = true},
            {.batch = full(1, 70), .decay = Decay::kLevel, .level = -0.01, .repeated = true}}));
}

// What each token writes, the next one erases, so the chunk's sums cancel.
TEST_P(Wkv67, RunsOfOneKey) {
  Cases cases;
  for (const KeyRun::Repeats repeats : {KeyRun::kKeys, KeyRun::kTokens, KeyRun::kTokensAndDy}) {
    for (const double erase : {1.0, 1.9}) {
      for (const auto& [level, noise, tokens] :
           {std::tuple{0.0, 0.0, 100}, {-0.01, 0.0, 100}, {-0.003, 0.05, 100}, {-0.01, 0.0, 400}}) {
        cases.push_back({.heads = 4,
                         .batch = full(1, tokens),
                         .carry = tokens == 100 ? Carry::kFresh : Carry::kNone,
                         .decay = Decay::kLevel,
                         .level = level,
                         .run = KeyRun{repeats, erase, noise}});
      }
    }
  }
  // Forward adds its low pieces from an erasure of about a quarter on.
  for (const double erase : {0.24, 0.27}) {
    cases.push_back({.heads = 4,
                     .batch = full(1, 100),
                     .decay = Decay::kLevel,
                     .level = -0.003,
                     .run = KeyRun{KeyRun::kKeys, erase}});
  }
  check(device(), cases);
  for (Case& c : cases) c.dtype = kHalf;
  check(device(), cases);
}

// In the split sequences, a huge state or gradient has faded before the last segment that it meets.
TEST_P(Wkv67, SanitizeStatesBeyondFloat16) {
  const Case slow{.dtype = kHalf,
                  .size = 32,
                  .heads = 2,
                  .decay = Decay::kLevel,
                  .level = -0.02,
                  .float_decay = true,
                  .float_u = true};
  Cases cases;
  for (const Huge huge : {Huge::kState, Huge::kGradient, Huge::kWrites}) {
    for (const Batch& batch : {with_lengths(40, {40, 0, 7}), with_margin({5, 400})}) {
      for (const Carry carry : {Carry::kBoth, Carry::kInPlace}) {
        Case& c = cases.emplace_back(slow);
        c.huge = huge, c.batch = batch, c.carry = carry;
      }
    }
  }
  Case& pooled = cases.emplace_back(slow);
  pooled.huge = Huge::kState, pooled.batch = ragged({390, 20, 9}), pooled.slots = {3, 0, -1};
  check(device(), in_versions(cases, {5, 6, 7}));
}

TEST_P(Wkv67, SplitSequences) {
  Cases cases;
  for (const int tokens : {384, 385, 448, 449}) {
    cases.push_back({.size = 32, .heads = 1 + tokens % 2, .batch = full(1, tokens)});
  }
  cases.push_back({.heads = 1, .batch = full(1, 701), .float_decay = true});
  // Enough work for segments longer than the shortest.
  cases.push_back({.size = 8, .heads = 66, .batch = full(1, 500)});
  // With slow decays, every segment's state and gradient reach all the others.
  for (const Carry carry : {Carry::kBoth, Carry::kInPlace, Carry::kNone}) {
    cases.push_back({.size = 32,
                     .heads = 2,
                     .batch = full(1, 530),
                     .carry = carry,
                     .decay = Decay::kLevel,
                     .level = -4e-3});
  }
  for (const Decay decay : kMixtures) {
    cases.push_back({.size = 40, .heads = 2, .batch = full(1, 400), .decay = decay});
  }
  check(device(), in_alternate_types(in_versions(cases)));
}

TEST_P(Wkv67, SanitizeSplitBatches) {
  const Case slow{.size = 32, .heads = 2, .decay = Decay::kLevel, .level = -0.02};
  Cases cases(5, slow);
  cases[0].batch = with_margin({5, 449, 0, 385, 17, 700, 384, 0});
  cases[1].batch = with_lengths(450, {450, 0, 385, 64, 1});
  cases[1].carry = Carry::kInPlace;
  cases[2].batch = ragged({400, 390, 9, 513});
  cases[2].slots = {5, -1, 0, 2};
  cases[3].batch = with_lengths(400, {400, 401, 399});  // a fault
  cases[4].batch = full(2, 390);
  cases[4].storage = Storage::kUnlike;
  cases[4].state_storage = StateStorage::kUnlike;
  cases[4].pooled = true;
  Cases all = in_versions(cases, {5, 6, 7});
  for (size_t i = 0; i < all.size(); ++i) all[i].dtype = kShortTypes.at(i % 2);
  check(device(), all);
}

TEST_P(Wkv67, SanitizeEveryStorage) {
  Cases cases;
  for (const Batch& batch : {with_lengths(19, {19, 6}), with_margin({18, 0, 5})}) {
    for (int storage = 0; storage < kStorages; ++storage) {
      cases.push_back({.size = 40,
                       .batch = batch,
                       .float_decay = cases.size() % 4 == 1,
                       .storage = static_cast<Storage>(storage),
                       .state_storage = static_cast<StateStorage>(cases.size() % kStateStorages)});
    }
  }
  check(device(), in_alternate_types(in_versions(cases, {5, 6, 7})));
}

TEST_P(Wkv67, OneMisalignedStream) {
  Cases cases;
  for (const Name name : {kR, kK, kV, kDecay, kA, kB, kDy, kY, kDr, kDk, kDv, kDdecay, kDa, kDb}) {
    cases.push_back({.size = 32, .batch = full(1, 18), .misaligned = name});
  }
  check(device(), in_versions(cases));
}

TEST_P(Wkv67, SanitizeStates) {
  Cases cases;
  for (int carry = 0; carry < kCarries; ++carry) {
    for (const Batch& batch : {with_lengths(35, {35, 0, 4}), full(6, 1)}) {
      cases.push_back({.size = 32, .batch = batch, .carry = static_cast<Carry>(carry)});
    }
  }
  check(device(), in_every_type(in_versions(cases)));
}

TEST_P(Wkv67, SanitizeSlots) {
  const Lengths slots{5, -1, 0, 3, INT32_MIN};
  const Cases cases{
      {.batch = full(5, 1), .slots = slots},
      {.size = 40, .batch = ragged({1, 1, 0, 1, 1}), .slots = slots, .storage = Storage::kUnlike},
      {.size = 32, .batch = with_lengths(20, {20, 9, 0, 17, 0}), .slots = slots},
      {.size = 32,
       .batch = with_margin({1, 20, 33, 1, 2}),
       .slots = slots,
       .state_storage = StateStorage::kTransposed}};
  check(device(), in_alternate_types(in_versions(cases, {5, 6, 7})));
}

TEST_P(Wkv67, ManySequences) {
  Random random(3);
  Lengths lengths(1100);
  for (int& length : lengths) length = random.between(0, 6);
  lengths[700] = 400;
  const Cases cases{{.size = 8, .heads = 1, .batch = ragged(lengths), .float_u = true},
                    // More heads than one axis of a grid holds.
                    {.size = 1, .heads = 33000, .batch = full(2, 1)}};
  check(device(), in_versions(cases));
}

TEST_P(Wkv67, SanitizeEmpty) {
  Cases cases;
  for (const Batch& batch : {full(0, 8), full(2, 0), with_lengths(8, {0, 0}), ragged({}),
                             with_margin({}), ragged({0, 0}), with_margin({0})}) {
    cases.push_back({.size = 8, .heads = 2, .batch = batch});
  }
  cases.push_back({.size = 8, .heads = 2, .batch = full(2, 0), .carry = Carry::kFresh});
  cases.push_back({.heads = 0, .batch = full(2, 8)});
  cases.push_back({.size = 0, .heads = 2, .batch = ragged({3, 4})});
  check(device(), in_alternate_types(in_versions(cases, {5, 6, 7})));
}

TEST_P(Wkv67, SanitizeFaults) {
  Cases cases;
  for (const Lengths& offsets : kBadOffsets) {
    cases.push_back({.size = 32, .batch = with_offsets(40, offsets)});
  }
  for (const int length : {-1, 21, INT32_MAX, INT32_MIN}) {
    cases.push_back({.size = 32,
                     .batch = with_lengths(20, {17, length, 20}),
                     .carry = static_cast<Carry>(cases.size() % 3)});
  }
  cases.push_back({.heads = 0, .batch = with_lengths(8, {3, 9})});
  // The pool has five rows.
  cases.push_back({.size = 32, .batch = full(3, 1), .slots = {4, 5, 0}});
  cases.push_back({.size = 32, .batch = ragged({18, 4, 3}), .slots = {1, INT32_MAX, -1}});
  cases.push_back({.size = 32, .batch = with_lengths(9, {10, 9, 3}), .slots = {1, 2, 3}});
  check(device(), in_alternate_types(in_versions(cases, {5, 6, 7})));
}

TEST_P(Wkv67, SanitizeEqualSlots) {
  Lengths many(300);
  std::iota(many.begin(), many.end(), 0);
  many.back() = 40;
  const Cases cases{{.size = 32, .batch = full(5, 1), .slots = {2, -1, 0, 2, -1}},
                    {.size = 32, .batch = with_lengths(20, {20, 9, 0, 17}), .slots = {1, 3, 1, 1}},
                    {.size = 32, .heads = 2, .batch = ragged({400, 4, 390}), .slots = {4, 4, 0}},
                    {.size = 8, .heads = 1, .batch = full(300, 1), .slots = many}};
  check(device(), in_alternate_types(in_versions(cases, {5, 6, 7})));
}

TEST_P(Wkv67, SanitizePositiveDecays) {
  const Case small{.size = 32, .heads = 3};
  Cases cases;
  const auto add = [&](const Batch& batch, const std::vector<Growth>& growths) -> Case& {
    Case& c = cases.emplace_back(small);
    c.batch = batch, c.growths = growths;
    return c;
  };
  for (const Carry carry : {Carry::kBoth, Carry::kInPlace}) {
    add(full(3, 1), {{1, 0, 2}}).carry = carry;
    add(with_lengths(35, {35, 20, 0}), {{1, 19, 1, 0x1p-24}}).carry = carry;
    add(with_lengths(400, {390, 400}), {{1, 399, 2, kInfinity}}).carry = carry;
    add(with_margin({18, 0, 400, 5}), {{2, 0, 0}, {3, 4, 1}}).carry = carry;
  }
  add(ragged({20, 9, 30}), {{0, 19, 0}}).slots = {4, 1, 0};
  add(full(2, 100), {{0, 70, 1}}).storage = Storage::kStrided;
  add(full(2, 100), {{1, 99, 2, 1e-30}}).float_decay = true;
  add(full(2, 3), {{1, 2, 2}}).size = 128;
  // These are no faults: padding, a row outside every sequence, and a sequence without a slot.
  add(with_lengths(100, {99, 100}), {{0, 99, 0}}).carry = Carry::kInPlace;
  add(with_margin({20, 9}), {{1, 9, 0}}).carry = Carry::kInPlace;
  add(full(2, 20), {{0, 3, 0}}).slots = {-1, 2};
  check(device(), in_alternate_types(in_versions(cases, {5, 6, 7})));
}

// Heads above 64 have kernels of their own, and backward's need Hopper.
using Wkv67Wide = BackendTest;
FASTATTN_TEST_ON(Wkv67Wide, kTunedBackends);

TEST_P(Wkv67Wide, SanitizeEveryType) {
  const Cases cases{
      {.size = 128, .batch = with_lengths(35, {35, 3})},
      {.size = 72, .batch = with_margin({19, 0, 5}), .float_decay = true},
      {.size = 96, .batch = full(1, 33), .decay = Decay::kPerElement, .storage = Storage::kUnlike}};
  check(device(), in_every_type(in_versions(cases, {5, 6, 7})));
}

TEST_P(Wkv67Wide, RunsOfOneKey) {
  Cases cases;
  for (const KeyRun::Repeats repeats : {KeyRun::kKeys, KeyRun::kTokens}) {
    for (const double erase : {1.0, 1.9}) {
      cases.push_back({.size = 128,
                       .heads = 2,
                       .batch = full(1, 100),
                       .carry = Carry::kFresh,
                       .decay = Decay::kLevel,
                       .level = -0.01,
                       .run = KeyRun{repeats, erase}});
    }
  }
  check(device(), in_alternate_types(cases));
}

TEST_P(Wkv67Wide, SanitizeSplitBatches) {
  Cases cases(3, {.size = 128, .heads = 1, .decay = Decay::kLevel, .level = -0.01});
  cases[0].batch = with_margin({5, 449, 0, 17});
  cases[1].batch = with_lengths(390, {390, 391}), cases[1].carry = Carry::kInPlace;  // a fault
  cases[2].batch = ragged({400, 9}), cases[2].slots = {3, 0}, cases[2].size = 80;
  check(device(), in_alternate_types(in_versions(cases)));
}

TEST_P(Wkv67Wide, SanitizeHeadsLeftToTheGeneralKernel) {
  Cases cases(4, {.dtype = kHalf,
                  .size = 72,
                  .heads = 2,
                  .batch = with_margin({5, 400}),
                  .carry = Carry::kInPlace,
                  .decay = Decay::kLevel,
                  .level = -0.02,
                  .float_decay = true,
                  .float_u = true});
  cases[0].huge = Huge::kState;
  cases[1].huge = Huge::kGradient;
  cases[2].growths = {{1, 399, 1}};
  cases[3].growths = {{0, 2, 0}}, cases[3].carry = Carry::kBoth;
  check(device(), in_versions(cases));
}

Case draw_case(uint64_t seed) {
  Random random(seed);
  Case c{.version = random.pick({5, 6, 6, 7, 7, 7}),
         .dtype = random.pick({kHalf, kBfloat, kHalf, kBfloat, kFloat}),
         .seed = seed};
  const bool split = random.chance(0.06);
  const int longest = split ? 600 : random.pick({3, 20, 20, 70}), widest = longest > 20 ? 48 : 72;
  c.size = random.chance(0.8) ? 8 * random.between(1, widest / 8) : random.between(1, widest);
  Lengths lengths(random.between(1, longest > 20 ? 2 : 4));
  for (int& length : lengths) length = draw_length(random, longest);
  // A lone token's results hang on one dot product for each head, which is too few to average.
  lengths.push_back(split ? random.between(385, longest) : random.between(3, longest));
  std::swap(lengths.back(), lengths[random.bits() % lengths.size()]);
  const int count = static_cast<int>(lengths.size()), most = std::ranges::max(lengths);
  c.batch = random.pick({ragged(lengths), with_margin(lengths), full(count, most),
                         with_lengths(most + random.between(0, 2), lengths)});
  if (random.chance(0.15)) {
    for (int i = 0; i < count; ++i) {
      c.slots.push_back(lengths[i] < most && random.chance(0.3) ? -1 : (i + 3) % (count + 2));
    }
  }
  c.carry = static_cast<Carry>(random.between(0, kCarries - 1));
  if (random.chance(0.4)) c.decay = kMixtures.at(random.bits() % kMixtures.size());
  if (split) {
    c.size = std::max(c.size, c.version == 7 ? 32 : 16);
    c.heads = 2;
    // WKV-5's gradient of the decay would have too few elements that matter.
    c.version = std::max(c.version, 6);
  }
  c.float_decay = random.chance(0.5);
  c.float_u = random.chance(0.5);
  c.storage = static_cast<Storage>(random.between(0, kStorages - 1));
  c.state_storage = static_cast<StateStorage>(random.between(0, kStateStorages - 1));
  c.pooled = random.chance(0.5);
  return c;
}

TEST_P(Wkv67, PropertyRandomCases) { check(device(), random_cases(draw_case)); }

}  // namespace
}  // namespace fastattn::test::wkv
