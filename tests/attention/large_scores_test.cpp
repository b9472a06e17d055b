// Scores beside which an fp32 lse cannot hold the logarithm of a row's length.
#include <numbers>

#include "attention/paged_call.h"

namespace fastattn::test::attention {
namespace {

using AttentionLargeScores = BackendTest;
FASTATTN_TEST_ON(AttentionLargeScores, kEveryBackend);

constexpr Bias kTiedRows{BiasValues::kTiedRows}, kWideTiedRows{BiasValues::kTiedRows, true};

// Between them, these reach every tuned kernel.
Cases every_kernel() {
  const Batch mixed = ragged({70, 0, 5, 131}, {200, 9, 33, 140}, 3);
  return {{.batch = padded(3, 40, 50)},
          {.batch = ragged({9, 60, 1, 33}, {64, 17, 5, 40}), .causal = true},
          {.batch = mixed},
          {.heads = 1, .batch = padded(1, 70, 600), .dropout_p = 0.2},
          {.head_dim = 72, .heads = 4, .group = 2, .batch = mixed, .causal = true},
          {.head_dim = 128, .batch = padded(90, 150, {90, 20}, {150, 77}), .window = Window{40, 9}},
          {.head_dim = 200, .heads = 1, .batch = mixed}};
}

TEST_P(AttentionLargeScores, SanitizeTiedProducts) {
  Cases cases;
  for (Case c : in_every_type(every_kernel())) {
    for (const double tie : {-0x1p14, c.dtype == kHalf ? 0x1p22 : 0x1p30, -0x1p100}) {
      c.tie = tie;
      if (c.dtype != kHalf || tie != -0x1p100) cases.push_back(c);
    }
  }
  check(device(), cases);
}

TEST_P(AttentionLargeScores, TiedBias) {
  Cases cases;
  for (Case c : in_every_type(every_kernel())) {
    // In fp16 the bias is either float32 or small.
    for (const double tie : {-1e4, -1e9, 1e9, -1e29}) {
      c.tie = tie;
      c.bias = (c.dtype == kHalf ? tie != -1e4 : tie == 1e9) ? kWideTiedRows : kTiedRows;
      c.dbias = tie == -1e9 ? Dbias::kFloat32 : Dbias::kNone;
      cases.push_back(c);
    }
  }
  // Rows of a multiple of 8 keys are aligned, which a kernel of its own takes.
  for (const double tie : {-1e9, 1e20})
    cases.push_back(
        {.dtype = kBfloat, .batch = padded(1, 128, 128), .bias = kTiedRows, .tie = tie});
  check(device(), cases);
}

TEST_P(AttentionLargeScores, SanitizeSinksAndOtherGradients) {
  Cases cases;
  for (const double tie : {-0x1p22, 0x1p22}) {
    for (const Bias bias : {Bias{}, kWideTiedRows}) {
      cases.push_back({.batch = ragged({70, 5, 9}, {130, 2, 0}),
                       .bias = bias,
                       .sinks = Sinks::kNormal,
                       .dlse = true,
                       .dbias = bias.values == BiasValues::kNone ? Dbias::kNone : Dbias::kFloat32,
                       .dsinks = true,
                       .deterministic = true,
                       .tie = tie});
    }
  }
  check(device(), in_every_type(cases));
}

// Only a bias hides a key, however low the products are.
TEST_P(AttentionLargeScores, ProductsBelowAHidingBias) {
  Cases cases;
  for (const fastattn_dtype dtype : {kBfloat, kFloat}) {
    const Case base{.dtype = dtype, .batch = padded(1, 70, 136), .tie = -0x1p110};
    cases.emplace_back(base).key_mask = KeyMask::kHoles;
    cases.emplace_back(base).bias = {.values = BiasValues::kHiding, .broadcast = 0b0011};
  }
  check(device(), cases);
}

TEST_P(AttentionLargeScores, ManyShortSequences) {
  check(device(), {{.dtype = kBfloat,
                    .head_dim = 8,
                    .heads = 20,
                    .batch = ragged(Lengths(20, 7), Lengths(20, 130)),
                    .tie = 0x1p30}});
}

TEST_P(AttentionLargeScores, Paged) {
  PagedCases cases;
  for (const Batch& batch : {ragged({2, 2}, {700, 45}), ragged({2, 70}, {300, 150})}) {
    for (const Sinks sinks : {Sinks::kNone, Sinks::kNormal}) {
      for (const Case& c : in_every_type({{.batch = batch, .causal = true, .sinks = sinks}})) {
        for (const double sign : {-1, 1})
          cases.emplace_back(c).plain.tie = sign * (c.dtype == kHalf ? 0x1p26 : 0x1p34);
      }
    }
  }
  check_paged(device(), cases);
}

TEST_P(AttentionLargeScores, WeightsSumToOneInBothPasses) {
  Cases cases;
  for (Case c : in_every_type(every_kernel())) {
    c.dropout_p = 0;
    cases.emplace_back(c).deviation = c.dtype == kHalf ? 3000 : 1e9;
    cases.emplace_back(c).score_shift = -1e6;
    c.score_shift = 1e6;
    c.bias = {.values = BiasValues::kNormal, .float32 = c.head_dim == 72};
    c.alibi = c.causal ? Alibi::kPerHead : Alibi::kNone;
    c.softcap = c.window ? 3e6 : 0;
    cases.push_back(c);
  }
  cases.push_back(
      {.batch = padded(1, 128, 256), .bias = {BiasValues::kNormal}, .score_shift = 1e6});
  check_cases<Case>(device(), cases, [](Device& on, const Case& c, std::string& /*title*/) {
    const Inputs inputs = make_inputs(c);
    return weight_errors(Call(on, c, inputs), c, inputs);
  });
}

// As in ring attention, where lse is that of all the keys.
TEST_P(AttentionLargeScores, KeysThatAreAPartKeepTheirShare) {
  for (const fastattn_dtype dtype : kComputeTypes) {
    const Call call(device(), {.dtype = dtype, .batch = padded(1, 70, 70), .score_shift = 1500});
    call.dout.fill(1);
    require(call.run_forward());
    Values lse = call.lse.read();
    for (double& value : lse) value += std::numbers::ln2;
    call.lse.write(lse);
    require(call.run_backward());
    double sum = 0;
    const Values dv = call.dv.read();
    for (const double value : dv) sum += value;
    EXPECT_NEAR(sum / static_cast<double>(dv.size()), 0.5, 0.002) << type_name(dtype);
  }
}

}  // namespace
}  // namespace fastattn::test::attention
