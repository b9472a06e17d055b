// The mask, ALiBi and sinks, and the gradients of lse, the bias and the sinks.
#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionFeatures = BackendTest;
FASTATTN_TEST_ON(AttentionFeatures, kEveryBackend);

// Both cross tiles of 64, 128 and 192, and have rows outside every sequence.
const Batch kPadded = padded(135, 200, {135, 20}, {66, 200});
const Batch kRagged = ragged({197, 0, 9}, {70, 3, 130}, 1);

// One for each size of tuned kernel, and one that none takes.
constexpr std::array kHeadDims{64, 128, 256, 37};

Case with_everything(Case c) {
  if (c.bias.values == BiasValues::kNone) c.bias = {BiasValues::kHiding, false, 0b0001};
  c.mask = {MaskValues::kHoles, 0b0010};
  c.alibi = Alibi::kPerSequence;
  c.sinks = Sinks::kNormal;
  c.dlse = c.dsinks = c.deterministic = true;
  if (c.dbias == Dbias::kNone) c.dbias = Dbias::kPlanType;
  return c;
}

// make(batch, axes, turn) for each set of broadcast axes, padded and ragged. The bits of `turn`
// vary apart from those of `axes`, and are opposite for the two batches.
template <class Make>
Cases every_broadcast(const Make& make) {
  Cases cases;
  Random random(5);
  for (int axes = 0; axes < 16; ++axes) {
    const int turn = random.between(0, 63);
    cases.push_back(make(kPadded, axes, turn));
    cases.push_back(make(kRagged, axes, 63 - turn));
  }
  return in_alternate_types(cases);
}

TEST_P(AttentionFeatures, MaskBroadcasts) {
  check(device(), every_broadcast([](const Batch& batch, int axes, int turn) {
          const auto has = [&](int bit) { return (turn >> bit & 1) != 0; };
          return Case{.head_dim = has(0) ? 16 : 72,
                      .batch = batch,
                      .mask = {has(1) ? MaskValues::kHoles : MaskValues::kSquares, axes, has(2),
                               has(3) && has(4)}};
        }));
}

// A sum over keys alone is dlse, so every case has one.
TEST_P(AttentionFeatures, BiasGradientBroadcasts) {
  check(device(), every_broadcast([](const Batch& batch, int axes, int turn) {
          const auto has = [&](int bit) { return (turn >> bit & 1) != 0; };
          return Case{.head_dim = has(0) ? 16 : 72,
                      .group = has(1) ? 2 : 1,
                      .batch = batch,
                      .bias = {BiasValues::kNormal, has(2), axes, false, has(3) && has(4)},
                      .dlse = true,
                      .dbias = has(5) ? Dbias::kPlanType : Dbias::kFloat32};
        }));
}

// A stride of 0 shares the bias, but not its gradient.
TEST_P(AttentionFeatures, BiasGradientLayouts) {
  Cases cases;
  for (const int axes : {0b0001, 0b0010, 0b0100, 0b1000, 0b1111}) {
    cases.push_back({.head_dim = 16,
                     .batch = axes % 3 == 1 ? kPadded : kRagged,
                     .bias = {BiasValues::kNormal, axes == 0b0010, axes, true},
                     .dbias = Dbias::kPlanType});
  }
  for (const Storage storage : {Storage::kGaps, Storage::kMixed, Storage::kPacked,
                                Storage::kBroadcast, Storage::kStrided}) {
    cases.push_back(with_everything(
        {.head_dim = 24, .batch = padded(2, 66, 72), .storage = storage, .strided_tables = true}));
  }
  // Beyond every sequence, and beyond one strip of the CPU's keys.
  cases.push_back({.head_dim = 16,
                   .batch = ragged({70, 9}, {33, 290}),
                   .bias = {.values = BiasValues::kHiding, .queries = 140, .keys = 530},
                   .mask = {.values = MaskValues::kHoles, .queries = 71, .keys = 300},
                   .dbias = Dbias::kFloat32});
  check(device(), in_alternate_types(cases));
}

TEST_P(AttentionFeatures, BiasGradientWithOptions) {
  Cases cases;
  for (const int head_dim : kHeadDims) {
    const Case base{.head_dim = head_dim,
                    .batch = head_dim == 128 ? kPadded : kRagged,
                    .bias = {BiasValues::kHiding, head_dim == 256, 0b0001},
                    .dbias = Dbias::kPlanType};
    const auto add = [&]() -> Case& { return cases.emplace_back(base); };
    add().dropout_p = 0.3;
    add().softcap = 2;
    add().causal = true;
    Case& windowed = add();
    windowed.window = Window{70, 5};
    windowed.key_mask = KeyMask::kHoles;
    windowed.bias.broadcast = 0b0110;
  }
  check(device(), in_alternate_types(cases));
}

TEST_P(AttentionFeatures, Alibi) {
  Cases cases;
  for (const int head_dim : kHeadDims) {
    cases.push_back(
        {.head_dim = head_dim, .batch = kRagged, .causal = true, .alibi = Alibi::kPerHead});
    cases.push_back({.head_dim = head_dim,
                     .group = 2,
                     .batch = kPadded,
                     .from_start = head_dim != 128,
                     .alibi = Alibi::kPerSequence});
  }
  cases.push_back({.head_dim = 16, .batch = padded(2, 1, 700), .alibi = Alibi::kShared});
  cases.push_back({.head_dim = 16,
                   .batch = kRagged,
                   .window = Window{30, 70},
                   .scale = -0.2,
                   .softcap = 3,
                   .dropout_p = 0.2,
                   .alibi = Alibi::kPerSequence});
  check(device(), in_alternate_types(cases));
}

// Causal rows beyond the keys, and the sequence without keys, have only their sink.
TEST_P(AttentionFeatures, Sinks) {
  Cases cases;
  for (const int head_dim : kHeadDims) {
    cases.push_back({.head_dim = head_dim,
                     .group = 2,
                     .batch = kPadded,
                     .dropout_p = head_dim == 128 ? 0.2 : 0,
                     .sinks = Sinks::kNormal,
                     .dsinks = true});
    cases.push_back({.head_dim = head_dim,
                     .heads = 8,
                     .batch = ragged({70, 5, 9}, {40, 0, 130}, 2),
                     .causal = true,
                     .sinks = Sinks::kExtreme,
                     .dlse = true,
                     .dsinks = true});
  }
  for (const double shift : {-120, 300}) {
    cases.push_back(
        {.batch = kRagged, .sinks = Sinks::kNormal, .dsinks = true, .score_shift = shift});
  }
  cases.push_back({.head_dim = 16,
                   .heads = 8,
                   .batch = padded(40, 70, {40, 3}, {70, 9}),
                   .scale = -0.3,
                   .softcap = 2,
                   .mask = {MaskValues::kHoles},
                   .sinks = Sinks::kExtreme,
                   .dlse = true,
                   .dsinks = true});
  cases.push_back({.batch = ragged({9, 30}), .sinks = Sinks::kNormal, .backward = false});
  cases.push_back(
      {.head_dim = 8, .batch = ragged(Lengths(700, 3)), .sinks = Sinks::kNormal, .dsinks = true});
  check(device(), in_alternate_types(cases));
}

TEST_P(AttentionFeatures, LseGradient) {
  Cases cases;
  for (const int head_dim : kHeadDims) {
    cases.push_back({.head_dim = head_dim, .batch = kRagged, .causal = true, .dlse = true});
    cases.push_back({.head_dim = head_dim,
                     .group = 2,
                     .batch = padded(2, 33, 50),
                     .dropout_p = head_dim == 128 ? 1 : 0.2,
                     .dlse = true,
                     .storage = Storage::kMixed});
  }
  check(device(), in_alternate_types(cases));
}

TEST_P(AttentionFeatures, NeighboursFullOfNan) {
  Cases cases;
  for (const Batch& batch : {ragged({70, 9, 130}, {66, 140, 5}), kPadded}) {
    cases.push_back(with_everything({.head_dim = 24,
                                     .batch = batch,
                                     .bias = {BiasValues::kNormal},
                                     .nans = Nans::kNeighbours}));
  }
  check(device(), in_alternate_types(cases));
}

// An axis of extent 1 then sums nothing, and must still be written.
TEST_P(AttentionFeatures, SanitizeEmpty) {
  Cases cases;
  for (const Batch& batch : {padded(0, 5, 5), padded(2, 0, 5), padded(2, 5, 0), ragged({}, {}, 2),
                             ragged({0, 4}, {3, 0})}) {
    for (const int axes : {0b0000, 0b1101}) {
      cases.push_back(with_everything(
          {.head_dim = 16, .batch = batch, .bias = {BiasValues::kNormal, false, axes}}));
    }
  }
  check(device(), in_alternate_types(cases));
}

TEST_P(AttentionFeatures, SanitizeEverything) {
  Cases cases;
  for (const int head_dim : kHeadDims) {
    cases.push_back(with_everything({.dtype = kHalf,
                                     .head_dim = head_dim,
                                     .group = 2,
                                     .batch = ragged({131, 9}, {270, 40}, 1),
                                     .window = Window{150, 20},
                                     .softcap = 8,
                                     .dropout_p = 0.25}));
    cases.push_back(with_everything({.dtype = head_dim == 37 ? kFloat : kBfloat,
                                     .head_dim = head_dim,
                                     .batch = padded(56, 64, {56, 7}, {64, 33}),
                                     .key_mask = KeyMask::kHoles,
                                     .bias = {BiasValues::kNormal, head_dim == 64, 0b0100},
                                     .dbias = Dbias::kFloat32}));
  }
  check(device(), cases);
}

}  // namespace
}  // namespace fastattn::test::attention
