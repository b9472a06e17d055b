// The oracles against worked examples, WKV-7's oracle and finite differences.
#include "wkv/oracle.h"

#include <numeric>

#include "delta/conv.h"
#include "delta/rule.h"

namespace fastattn::test::delta {
namespace {

using DeltaExamples = BackendTest;
FASTATTN_TEST_ON(DeltaExamples, kEachDevice);

template <class Case>
void expect_example(Device& device, const Case& c, const Named<Values>& given, const Values& y,
                    const Values& state) {
  Named<Values> inputs = c.draw();
  for (const auto& [name, values] : given) inputs[name] = values;
  const Reference reference = c.solve(inputs);
  const Call<Case> call(device, c);
  call.load(c.setup(), reference);
  ASSERT_EQ(call.run(), "");
  for (const auto& [name, want] : {std::pair{"y", y}, {"state_out", state}}) {
    const Expected expected{want, Values(want.size(), 1e-6)};
    EXPECT_EQ(mismatch(name, call.tensors.at(name), expected), "");
    EXPECT_EQ(mismatch(name, {std::ssize(want)}, reference.outputs.at(name).want, expected), "");
  }
}

TEST_P(DeltaExamples, Rule) {
  const Rule c{.dtype = kFloat,
               .keys = 2,
               .key_heads = 1,
               .batch = full(1, 1),
               .gate = Gate::kPerChannel,
               .normalize = false,
               .scale = 1};
  expect_example(device(), c,
                 {{"state", {1, 2, 3, 4}},
                  {"log_decay", {std::log(0.5), std::log(0.25)}},
                  {"k", {0, 1}},
                  {"v", {1, 2}},
                  {"beta", {0.5}},
                  {"q", {1, 1}}},
                 {1.25, 3}, {0.5, 0.75, 1.5, 1.5});
}

TEST_P(DeltaExamples, Convolution) {
  const Conv c{.channels = 1, .taps = 3, .batch = full(1, 1), .silu = false, .bias = false};
  expect_example(device(), c, {{"weight", {1, 2, 3}}, {"state", {10, 20}}, {"x", {1}}}, {53},
                 {20, 1});
}

TEST(DeltaOracle, IsACaseOfWkv7) {
  const Rule c{.keys = 6,
               .batch = full(2, 9),
               .gate = Gate::kPerChannel,
               .decay = Decay::kModel,
               .normalize = false,
               .scale = 0.3};
  Reference own = c.solve();
  Named<Values>& x = own.inputs;
  const wkv::Case general{.size = c.keys, .heads = c.key_heads, .batch = c.batch};
  wkv::ByName<Values> inputs = wkv::draw_inputs(general);
  inputs[wkv::kV] = x["v"], inputs[wkv::kDecay] = x["log_decay"], inputs[wkv::kState] = x["state"];
  for (size_t i = 0; i < x["k"].size(); ++i) {
    inputs[wkv::kR][i] = *c.scale * x["q"][i];
    inputs[wkv::kA][i] = -std::exp(x["log_decay"][i]) * x["k"][i];
    inputs[wkv::kK][i] = inputs[wkv::kB][i] = x["beta"][i / c.keys] * x["k"][i];
  }
  const wkv::Reference other = wkv::solve(general, inputs);
  for (const wkv::Name name : {wkv::kY, wkv::kStateOut}) {
    const Values& want = other.values[name];
    EXPECT_EQ(mismatch(wkv::label(name), general.shape(name), own.outputs[wkv::label(name)].want,
                       {want, Values(want.size(), 1e-12)}),
              "");
  }
}

template <class Case>
void expect_derivatives(const Case& c, std::initializer_list<std::string> names) {
  const Reference exact = c.solve();
  const auto loss = [&](const std::string& name, size_t index, double step) {
    Named<Values> x = exact.inputs;
    x[name][index] += step;
    Reference moved = c.solve(x);
    double sum = 0;
    for (const std::string output : {"y", "state_out"}) {
      const Values& values = moved.outputs[output].want;
      sum = std::inner_product(values.begin(), values.end(), x['d' + output].begin(), sum);
    }
    return sum;
  };
  for (const std::string& name : names) {
    const Values& gradient = exact.outputs.at('d' + name).want;
    for (size_t i = 0; i < gradient.size(); ++i) {
      EXPECT_NEAR((loss(name, i, 1e-6) - loss(name, i, -1e-6)) / 2e-6, gradient[i], 1e-6)
          << name << '[' << i << "] in " << c.describe();
    }
  }
}

TEST(DeltaOracle, GradientsAreDerivatives) {
  const Rule small{.keys = 3, .values = 2, .group = 2, .batch = ragged({3, 0, 2}), .most_beta = 2};
  for (Rule c : with_gates({small})) {
    for (const bool normalize : {false, true}) {
      c.normalize = normalize;
      expect_derivatives(c, {"q", "k", "v", "log_decay", "beta", "state"});
    }
  }
  for (const bool silu : {false, true}) {
    expect_derivatives(Conv{.channels = 2, .batch = ragged({6, 0, 2}), .silu = silu},
                       {"x", "weight", "bias", "state"});
  }
}

}  // namespace
}  // namespace fastattn::test::delta
