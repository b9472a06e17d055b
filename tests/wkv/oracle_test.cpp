// The oracle against known answers and finite differences, and the rule against planted faults.
#include "wkv/call.h"

namespace fastattn::test::wkv {
namespace {

TEST(Wkv67Oracle, WorkedExamples) {
  for (const int version : {5, 6, 7}) {
    const Case c{.version = version, .size = 2, .heads = 1, .batch = full(1, 1)};
    ByName<Values> x = draw_inputs(c);
    x[kState] = {1, 2, 3, 4};
    x[kDecay] = {std::log(0.75), std::log(0.625)};
    x[kK] = {0, 1};
    x[kV] = {1, 2};
    x[kR] = {1, 1};
    x[kA] = {-1, 0};
    x[kB] = {0.5, 0};
    if (version != 7) x[kU] = {0.5, 2};
    ByName<Values> got = solve(c, x).values;
    for (Values& values : got) round_all(kFloat, values);
    EXPECT_EQ(got[kY], (version == 7 ? Values{2.5, 5.25} : Values{5, 11}));
    EXPECT_EQ(got[kStateOut],
              (version == 7 ? Values{0.25, 2.25, 0.75, 4.5} : Values{0.75, 2.25, 2.25, 4.5}));
  }
}

// The number whose gradients backward computes.
double loss(const Case& c, const ByName<Values>& inputs) {
  const ByName<Values> x = solve(c, inputs).values;
  double sum = 0;
  for (const auto& [output, weight] : {std::pair{kY, kDy}, {kStateOut, kDstateOut}}) {
    for (size_t i = 0; i < x[output].size(); ++i) {
      if (!std::isnan(x[weight][i])) sum += x[output][i] * x[weight][i];
    }
  }
  return sum;
}

TEST(Wkv67Oracle, GradientsMatchFiniteDifferences) {
  constexpr double kStep = 1e-5;
  for (const int version : {5, 6, 7}) {
    const Case c{.version = version, .size = 3, .heads = 2, .batch = with_lengths(4, {4, 0, 2})};
    const Reference reference = make_reference(c);
    for (const auto& [input, gradient] : {std::pair{kR, kDr},
                                          {kK, kDk},
                                          {kV, kDv},
                                          {kDecay, kDdecay},
                                          {kA, kDa},
                                          {kB, kDb},
                                          {kU, kDu},
                                          {kState, kDstate}}) {
      for (size_t i = 0; c.has(input) && i < reference.values[input].size(); ++i) {
        ByName<Values> above = reference.values, below = above;
        above[input][i] += kStep;
        below[input][i] -= kStep;
        EXPECT_NEAR(reference.values[gradient][i], (loss(c, above) - loss(c, below)) / (2 * kStep),
                    1e-8)
            << "wkv" << version << ' ' << label(gradient) << ' ' << i;
      }
    }
  }
}

TEST(Wkv67Oracle, RuleRejectsPlantedFaults) {
  const Case c{.batch = with_lengths(100, {100, 99})};
  const Reference reference = make_reference(c);
  Values rounded = reference.values[kY];
  round_all(c.dtype, rounded);
  const auto failure = [&](const Values& y) { return judge(c, reference, kY, y).failure; };
  EXPECT_EQ(failure(rounded), "");

  Values scaled = rounded;
  for (double& element : scaled) element *= 1.006;
  EXPECT_NE(failure(scaled), "");

  // One element is too few to move the root mean square.
  Values wrong = rounded;
  wrong[((100 + 17) * 2 + 1) * 64 + 5] += 0.4;
  EXPECT_LT(judge(c, reference, kY, wrong).error, tolerance(c));
  EXPECT_NE(failure(wrong).find("batch 1 token 17/99 head 1 channel 5"), std::string::npos);

  for (const auto& [index, value] : {std::pair{size_t{0}, kNan}, {rounded.size() - 1, 1e-30}}) {
    wrong = rounded;
    wrong[index] = value;
    EXPECT_NE(failure(wrong), "") << value;
  }
}

}  // namespace
}  // namespace fastattn::test::wkv
