// Calls for which backward divides its work differently: a soft cap, the widest heads, few key
// heads, and the gradient of a bias.
#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionGradients = BackendTest;
FASTATTN_TEST_ON(AttentionGradients, kEveryBackend);

const Batch kRagged = ragged({200, 0, 9}, {270, 3, 130}, 1);

TEST_P(AttentionGradients, ScoresFarBelowAndAboveTheCap) {
  Cases cases;
  for (const int head_dim : {64, 128, 256}) {
    // The scores' own deviation is the square of the elements'.
    for (const auto& [cap, deviation] : {std::pair{50.0, 0.1},
                                         {50.0, 1.0},
                                         {5000.0, 1.5},
                                         {50.0, 16.0},
                                         {0.5, 4.0},
                                         {30.0, 5.0}}) {
      cases.push_back({.head_dim = head_dim,
                       .heads = 1,
                       .batch = cases.size() % 4 < 2 ? padded(1, 270, 270) : kRagged,
                       .causal = cases.size() % 2 == 0,
                       .softcap = cap,
                       .deviation = deviation});
    }
    for (const double shift : {-300, 300}) {
      cases.push_back({.head_dim = head_dim,
                       .heads = 1,
                       .batch = kRagged,
                       .softcap = 50,
                       .score_shift = shift});
    }
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionGradients, WidestHeadsWithEachOption) {
  Cases cases;
  const auto add = [&]() -> Case& {
    return cases.emplace_back(Case{.dtype = cases.size() % 3 == 0 ? kHalf : kBfloat,
                                   .head_dim = 256,
                                   .heads = 1,
                                   .batch = cases.size() % 2 == 0 ? padded(1, 200, 272) : kRagged});
  };
  add().causal = true;
  add().window = Window{100, 30};
  add().dropout_p = 0.2;
  add().softcap = 4;
  add().scale = -0.05;
  add().key_mask = KeyMask::kHoles;
  add().bias = {BiasValues::kNormal};
  add().bias = {BiasValues::kHiding, true};
  add().mask = {MaskValues::kHoles};
  add().alibi = Alibi::kPerHead;
  add().deterministic = true;
  Case& sunk = add();
  sunk.sinks = Sinks::kNormal;
  sunk.dlse = sunk.dsinks = true;
  Case& learned = add();
  learned.bias = {BiasValues::kNormal};
  learned.dbias = Dbias::kPlanType;
  for (const bool deterministic : {false, true}) {
    Case& local = add();
    local.heads = local.group = 2;
    local.causal = true;
    local.window = Window{127, 0};
    local.softcap = 50;
    local.deterministic = deterministic;
  }
  check_tuned(device(), cases);
}

TEST_P(AttentionGradients, FewKeyHeads) {
  Cases cases;
  for (const bool deterministic : {false, true}) {
    const auto add = [&](int heads, int kv_heads, int head_dim, const Batch& batch) -> Case& {
      return cases.emplace_back(Case{.head_dim = head_dim,
                                     .heads = heads,
                                     .group = heads / kv_heads,
                                     .batch = batch,
                                     .causal = true,
                                     .deterministic = deterministic});
    };
    add(8, 1, 256, padded(1, 140, 140));
    add(8, 1, 128, ragged({135, 0, 9, 20}, {135, 3, 70, 0}, 2));
    add(14, 2, 64, padded(1, 200, 200));
    add(32, 1, 128, padded(1, 30, 140));
    add(32, 1, 16, padded(70, 140, {70, 3}, {131, 140})).causal = false;
    add(7, 1, 64, padded(1, 140, 270)).key_mask = KeyMask::kTileHoles;
    add(6, 1, 72, padded(1, 140, 140)).dropout_p = 0.2;
    Case& biased = add(8, 1, 64, padded(1, 135, 135));
    biased.bias = {BiasValues::kNormal, false, deterministic ? 0b0010 : 0};
    biased.dbias = Dbias::kFloat32;
    biased.sinks = Sinks::kNormal;
    biased.dsinks = true;
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionGradients, BiasSummedOverALargeBatch) {
  Cases cases;
  for (const bool deterministic : {false, true}) {
    const auto add = [&](int heads, const Batch& batch, int summed) -> Case& {
      return cases.emplace_back(Case{.dtype = cases.size() % 2 == 0 ? kBfloat : kHalf,
                                     .head_dim = 32,
                                     .heads = heads,
                                     .batch = batch,
                                     .bias = {BiasValues::kNormal, false, summed},
                                     .dbias = deterministic ? Dbias::kFloat32 : Dbias::kPlanType,
                                     .deterministic = deterministic});
    };
    add(3, padded(67, 49, 49), 0b0001);
    add(1, padded(700, 9, 9), 0b0001);
    add(2, ragged(Lengths(41, 17), Lengths(41, 64)), 0b0011);
    add(1, padded(9, 144, 144), 0b0001).head_dim = 64;
    add(2, padded(40, 16, 16), 0b0001).dtype = kFloat;
  }
  check_tuned(device(), cases);
}

TEST_P(AttentionGradients, SharedBiasKeepsNanWithinItsSequence) {
  Cases cases;
  for (const int longest : {49, 150}) {
    for (const int head_dim : {32, 128, 256}) {
      cases.push_back({.head_dim = head_dim,
                       .batch = padded(longest, longest, {longest, 11, 30}, {longest, 19, 41}),
                       .bias = {BiasValues::kNormal, false, 0b0001},
                       .dbias = Dbias::kFloat32});
    }
  }
  for (const Case& c : in_every_type(cases)) {
    SCOPED_TRACE(c.describe());
    Case poisoned = c;
    poisoned.nans = Nans::kNeighbours;
    const Call call(device(), poisoned);
    require(call.run_forward());
    require(call.run_backward());
    require(fastattn_stream_synchronize(stream()));
    const std::vector<double> dbias = call.dbias.read();
    const size_t side = c.batch.keys.extent;
    EXPECT_TRUE(std::isnan(dbias[0]));
    for (size_t i = 0; i < dbias.size(); ++i)
      ASSERT_TRUE(!std::isnan(dbias[i]) || (i / side % side < 11 && i % side < 19)) << i;
  }
}

TEST_P(AttentionGradients, BiasOfEachScoreWithOddLengths) {
  Cases cases;
  for (const int head_dim : {64, 128, 256}) {
    for (const Batch& batch : {padded(1, 251, 251), padded(131, 67, {131, 30}, {67, 1})}) {
      cases.push_back({.head_dim = head_dim,
                       .heads = head_dim == 64 ? 2 : 1,
                       .batch = batch,
                       .causal = cases.size() % 4 == 2,
                       .bias = {BiasValues::kNormal, cases.size() % 4 == 3},
                       .dbias = cases.size() % 3 == 1 ? Dbias::kFloat32 : Dbias::kPlanType});
    }
  }
  check_tuned(device(), in_alternate_types(cases));
}

TEST_P(AttentionGradients, SanitizeCapsGroupsAndBiases) {
  Cases cases;
  for (const int head_dim : {64, 128, 256}) {
    const Batch batch = ragged({20, 5}, {131, 9}, 1);
    cases.push_back({.head_dim = head_dim, .heads = 1, .batch = padded(1, 70, 131), .softcap = 2});
    for (const bool deterministic : {false, true}) {
      cases.push_back({.head_dim = head_dim,
                       .heads = 8,
                       .group = 8,
                       .batch = batch,
                       .deterministic = deterministic});
    }
  }
  for (const int summed : {0b0001, 0b0000}) {
    cases.push_back({.head_dim = 32,
                     .batch = padded(summed == 0 ? 2 : 20, 49, 49),
                     .bias = {BiasValues::kNormal, false, summed},
                     .dbias = Dbias::kPlanType});
  }
  for (size_t i = 0; i < cases.size(); i += 2) cases[i].dtype = kBfloat;
  check_tuned(device(), cases);
}

}  // namespace
}  // namespace fastattn::test::attention
