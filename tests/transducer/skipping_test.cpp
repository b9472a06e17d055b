// The fused backward pass leaves out the nodes that cannot matter, and goes through the rest in
// chunks.
#include "support/cases.h"
#include "transducer/samples.h"

namespace fastattn::test::transducer {
namespace {

using enum Operation;

using TransducerSkipping = BackendTest;
FASTATTN_TEST_ON(TransducerSkipping, kEveryBackend);
using TransducerSeams = BackendTest;
FASTATTN_TEST_ON(TransducerSeams, kGpuBackends);

// Most nodes of lattices this large are negligible. A clamp of 1e-7 makes more of them count.
TEST_P(TransducerSkipping, GradientsOfRandomFlatAndTrainedLogitsPassTheRule) {
  Cases cases;
  for (const auto& [deviation, sharpness] : {std::pair{2.0, 0.0}, {0, 0}, {0.1, 10}}) {
    for (const auto& [fastemit, clamp] : {std::pair{0.0, 0.0}, {0.5, 0.05}, {0, 1e-7}}) {
      for (const std::vector<int>& durations : {std::vector<int>{}, {0, 1, 2, 3, 4}}) {
        for (const fastattn_dtype dtype : {kHalf, kBfloat}) {
          if (dtype == kHalf && clamp == 1e-7) continue;
          cases.push_back({.dtype = dtype,
                           .batch = utterances({90, 41}, {35, 12}),
                           .features = 16,
                           .classes = 12,
                           .durations = durations,
                           .fastemit = fastemit,
                           .clamp = clamp,
                           .float_gradients = true,
                           .deviation = deviation,
                           .sharpness = sharpness});
        }
      }
    }
  }
  check(device(), kFused, cases);
}

// Of a frame that only paths with two improbable steps reach: its posterior is about e^-24 = 2^-35.
bool has_gradient(Device& device, fastattn_dtype dtype, double clamp) {
  const Case c{.operation = kFused,
               .dtype = dtype,
               .batch = utterances({2}, {0}),
               .features = 1,
               .classes = 2,
               .activation = kLinear,
               .durations = {1, 2},
               .clamp = clamp,
               .dcosts = false};
  const Call call(device, c);
  call.load_lengths(c);
  call.f.fill(0);
  call.g.fill(0);
  call.weight.write({1, 0, 0, 0});
  call.bias.write({0, 0, -12, 0});
  require(call.run_forward());
  require(finished(device.stream(), call.run_backward()));
  return call.df.read()[1] != 0;
}

TEST_P(TransducerSkipping, OnlySixteenBitsLeaveOutMoreThanZeros) {
  EXPECT_FALSE(has_gradient(device(), kBfloat, 0));
  EXPECT_FALSE(has_gradient(device(), kBfloat, 0.5));
  EXPECT_TRUE(has_gradient(device(), kBfloat, 1e-5));
  EXPECT_TRUE(has_gradient(device(), kFloat, 0));
}

// Wide rows make chunks so short that an utterance covers several. With h = 0 the logits are
// constant. Even features of dh are then -K and odd ones -E, and every alignment leaves each frame
// by one blank, and each predictor row but the last by one label.
TEST_P(TransducerSeams, EveryFrameAndRowIsLeftOnce) {
  for (const fastattn_dtype dtype : {kHalf, kFloat}) {
    const Case c{.operation = kFused,
                 .dtype = dtype,
                 .batch = utterances({256, 31, 0, 250}, {63, 40, 5, 9}),
                 .features = 2,
                 .classes = 32000,
                 .activation = kLinear,
                 .dcosts = false,
                 .bias = false,
                 .pooled = true};
    const Call call(device(), c);
    call.load_lengths(c);
    call.labels.fill(1);
    call.f.fill(0);
    call.g.fill(0);
    Values weight{1, 0, 0, 1, -1, -1};
    weight.resize(int64_t{2} * c.classes);
    call.weight.write(weight);
    require(call.run_forward());
    require(finished(stream(), call.run_backward()));

    const Values df = call.df.read(), dg = call.dg.read();
    for (int64_t b = 0; b < c.batch.size(); ++b) {
      const int frames = c.batch.frames[b], labels = frames > 0 ? c.batch.labels[b] : 0;
      for (int t = 0; t < c.batch.frame_extent; ++t)
        ASSERT_NEAR(df[2 * (b * c.batch.frame_extent + t)], t < frames ? -1 : 0, 2e-3)
            << b << ' ' << t;
      for (int u = 0; u < c.batch.row_extent; ++u)
        ASSERT_NEAR(dg[2 * (b * c.batch.row_extent + u) + 1], u < labels ? -1 : 0, 2e-3)
            << b << ' ' << u;
    }
  }
}

}  // namespace
}  // namespace fastattn::test::transducer
