// The oracle and the accuracy rule are themselves tested, without the library's attention.
#include <numeric>

#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

TEST(AttentionOracle, GradientsMatchFiniteDifferences) {
  const Case c{.dtype = kFloat,
               .head_dim = 3,
               .group = 2,
               .batch = ragged({4, 2}, {5, 3}),
               .window = Window{2, 1},
               .scale = -0.7,
               .softcap = 1.5,
               .dropout_p = 0.3,
               .key_mask = KeyMask::kHoles,
               .bias = {BiasValues::kNormal, true, 0b0001},
               .mask = {MaskValues::kHoles},
               .alibi = Alibi::kPerSequence,
               .sinks = Sinks::kNormal,
               .dlse = true,
               .dbias = Dbias::kFloat32,
               .dsinks = true};
  Inputs inputs = make_inputs(c);
  const Outputs<Values> exact = evaluate(c, inputs, kDouble);
  const auto loss = [&] {
    const Outputs<Values> got = evaluate(c, inputs, kDouble);
    return std::inner_product(got.out.begin(), got.out.end(), inputs.dout.begin(), 0.0) +
           std::inner_product(got.lse.begin(), got.lse.end(), inputs.dlse.begin(), 0.0);
  };
  constexpr double kStep = 0x1p-16;
  for (const auto& [values, gradient] : {std::pair{&inputs.q, &exact.dq},
                                         {&inputs.k, &exact.dk},
                                         {&inputs.v, &exact.dv},
                                         {&inputs.bias, &exact.dbias},
                                         {&inputs.sinks, &exact.dsinks}}) {
    for (size_t i = 0; i < values->size(); ++i) {
      (*values)[i] += kStep;
      const double above = loss();
      (*values)[i] -= 2 * kStep;
      const double below = loss();
      (*values)[i] += kStep;
      EXPECT_NEAR((*gradient)[i], (above - below) / (2 * kStep), 1e-8);
    }
  }
}

// The names of the results that break the rule, when computed exactly and rounded once.
std::string rejected(const Case& c, const Inputs& inputs, const Outputs<Expected>& expected) {
  Outputs<Values> got = evaluate(c, inputs, kDouble);
  std::string names;
  const auto judge = [&](const char* name, fastattn_dtype dtype, Values& values,
                         const Expected& want) {
    for (double& value : values) value = Format::of(dtype).round(value);
    if (!mismatch(name, {std::ssize(values)}, values, want).empty()) names += text(name, ' ');
  };
  judge("out", c.dtype, got.out, expected.out);
  judge("lse", kFloat, got.lse, expected.lse);
  judge("dq", c.dtype, got.dq, expected.dq);
  judge("dk", c.dtype, got.dk, expected.dk);
  judge("dv", c.dtype, got.dv, expected.dv);
  judge("dbias", c.dbias_dtype(), got.dbias, expected.dbias);
  judge("dsinks", kFloat, got.dsinks, expected.dsinks);
  return names;
}

constexpr const char* kAll = "out lse dq dk dv ";

TEST(AttentionOracle, RuleRejectsPlantedFaults) {
  for (const Case& right : in_every_type(
           {{.batch = padded(1, 130, 200), .window = Window{150, 60}, .dropout_p = 0.1}})) {
    SCOPED_TRACE(right.describe());
    const auto reference = reference_for(right);
    const auto& [inputs, expected] = *reference;
    EXPECT_EQ(rejected(right, inputs, expected), "");

    Case wrong = right;
    wrong.window = Window{150, 59};
    EXPECT_EQ(rejected(wrong, inputs, expected), kAll) << "a window one key short";
    wrong = right;
    const double ulps = right.dtype == kFloat ? 512 : 8;
    wrong.scale = right.score_scale() * (1 + ulps * Format::of(right.dtype).epsilon());
    EXPECT_EQ(rejected(wrong, inputs, expected), kAll) << "a scale off by " << ulps << " ulps";
    wrong = right;
    wrong.dropout_p = 0;
    EXPECT_EQ(rejected(wrong, inputs, expected), "out dq dk dv ") << "no 1 / (1 - p)";

    Inputs altered = inputs;
    altered.key_mask = Values(200, 1);
    altered.key_mask[128] = 0;
    EXPECT_EQ(rejected(right, altered, expected), kAll) << "one key skipped";
    altered = inputs;
    std::fill_n(altered.dout.end() - right.head_dim, right.head_dim, 0);
    EXPECT_EQ(rejected(right, altered, expected), "dq dk dv ") << "one query skipped in backward";
  }
}

TEST(AttentionOracle, RuleRejectsFaultsInSummedGradients) {
  for (const Case& c : in_every_type({{.batch = padded(2, 70, 90),
                                       .bias = {BiasValues::kNormal, true, 0b0111},
                                       .sinks = Sinks::kNormal,
                                       .dlse = true,
                                       .dbias = Dbias::kFloat32,
                                       .dsinks = true}})) {
    SCOPED_TRACE(c.describe());
    const auto reference = reference_for(c);
    EXPECT_EQ(rejected(c, reference->inputs, reference->expected), "");
    Inputs altered = reference->inputs;
    std::fill_n(altered.dlse.begin(), c.batch.queries.extent, 0);
    EXPECT_EQ(rejected(c, altered, reference->expected), "dq dk dbias dsinks ")
        << "dlse skipped for one head of one sequence";
  }
}

TEST(AttentionOracle, RuleRejectsCoarserArithmetic) {
  // TF32 has the precision of float16. The gradients' wider rule passes bfloat16's 3 fewer bits.
  for (const auto& [dtype, coarser] : {std::pair{kFloat, kHalf}, {kHalf, kBfloat}}) {
    const Case c{.dtype = dtype, .batch = padded(1, 130, 200)};
    const auto reference = reference_for(c);
    Inputs inputs = reference->inputs;
    for (Values* values : {&inputs.q, &inputs.k, &inputs.v, &inputs.dout}) {
      for (double& value : *values) value = Format::of(coarser).round(value);
    }
    const std::string names = rejected(c, inputs, reference->expected);
    EXPECT_TRUE(names.starts_with(dtype == kFloat ? kAll : "out lse "))
        << c.describe() << ": " << names;
  }
}

}  // namespace
}  // namespace fastattn::test::attention
