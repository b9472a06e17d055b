// A deterministic backward pass is right, ends, and repeats bit for bit.
#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionDeterministic = BackendTest;
FASTATTN_TEST_ON(AttentionDeterministic, kEveryBackend);

// The first pass finds its workspace full of 0xFF, and the others as the last one left it.
template <int kGpuRepeats>
std::string run_repeatedly(Device& device, const Case& c, std::string& title) {
  const auto reference = reference_for(c);
  const Call call(device, c, reference->inputs);
  const std::string errors = run_passes(call, c, *reference, device.backend(), title);
  return errors.empty() ? repeat_errors(call, device.is_gpu() ? kGpuRepeats : 1) : errors;
}

template <int kGpuRepeats>
void check_repeats(Device& device, Cases cases) {
  for (Case& c : cases) c.deterministic = true;
  check_cases(device, cases, run_repeatedly<kGpuRepeats>);
}

TEST_P(AttentionDeterministic, LongSequences) {
  const Window recent{128, 0};
  const Batch mixed = ragged({600, 0, 70, 330, 5}, {520, 40, 130, 400, 0}, 3);
  check_repeats<5>(
      device(),
      {
          {.heads = 8, .group = 4, .batch = padded(1, 650, 650), .window = recent},
          {.dtype = kBfloat,
           .head_dim = 72,
           .heads = 8,
           .group = 4,
           .batch = padded(1, 390, 390),
           .window = recent},
          {.head_dim = 16, .heads = 1, .batch = padded(1, 600, 1030)},
          {.head_dim = 72, .heads = 1, .batch = padded(1, 1030, 1030), .causal = true},
          {.dtype = kBfloat, .head_dim = 136, .heads = 1, .batch = padded(1, 200, 1000)},
          {.head_dim = 24, .heads = 1, .batch = padded(1, 1100, 600), .causal = true},
          {.head_dim = 72,
           .heads = 1,
           .batch = padded(1, 400, 1000),
           .causal = true,
           .from_start = true},
          {.dtype = kBfloat, .head_dim = 16, .group = 2, .batch = mixed, .dropout_p = 0.1},
          {.head_dim = 72, .heads = 1, .batch = mixed, .causal = true},
          {.head_dim = 136,
           .heads = 1,
           .batch = padded(900, 1000, {900, 130}, {1000, 700}),
           .window = Window{70, 150}},
          {.dtype = kFloat, .head_dim = 7, .heads = 1, .batch = mixed},
      });
}

// On Hopper the first tile of keys stores its sums, and only the others' are cleared.
TEST_P(AttentionDeterministic, QueriesBeyondTheFirstKeys) {
  Cases cases;
  for (const auto& [head_dim, value_dim] : {std::pair{72, 72}, {136, 8}, {136, 136}, {200, 200}}) {
    Case c{.head_dim = head_dim,
           .value_dim = value_dim,
           .heads = 1,
           .batch = padded(1, 411, 270),
           .causal = true};
    cases.push_back(c);
    c.causal = false, c.window = Window{37, 5};
    cases.push_back(c);
  }
  check_repeats<2>(device(), cases);
}

// More key tiles than the card runs at once, so that some start after others wait.
TEST_P(AttentionDeterministic, ManyTiles) {
  check_repeats<3>(
      device(), {{.head_dim = 8, .heads = 16, .batch = ragged(Lengths(12, 17), Lengths(12, 390))}});
}

const Case kSmall{.head_dim = 32,
                  .heads = 4,
                  .group = 2,
                  .batch = ragged({130, 9}, {520, 70}),
                  .bias = {BiasValues::kNormal, true, 0b0111},
                  .sinks = Sinks::kNormal,
                  .dlse = true,
                  .dbias = Dbias::kFloat32,
                  .dsinks = true};

TEST_P(AttentionDeterministic, ManyRepeats) { check_repeats<200>(device(), {kSmall}); }

TEST(AttentionCpu, BitsDoNotDependOnTheThreads) {
  for (const int summed_axes : {0b0011, 0b0111, 0b1000}) {
    Case c = kSmall;
    c.dtype = kFloat;
    c.bias.broadcast = summed_axes;
    const auto gradients = [&](int threads) {
      const OwnedContext context = create_context(FASTATTN_BACKEND_CPU, threads);
      const OwnedStream stream = create_stream(context.get());
      const Call call(Device::cpu(), c, context.get());
      require(call.run_forward(stream.get()));
      require(call.run_backward(stream.get()));
      return std::array{call.dq.read(), call.dk.read(), call.dv.read(), call.dbias.read(),
                        call.dsinks.read()};
    };
    const auto alone = gradients(1);
    for (const int threads : {2, 7}) {
      EXPECT_TRUE(gradients(threads) == alone) << c.describe() << ", " << threads << " threads";
    }
  }
}

}  // namespace
}  // namespace fastattn::test::attention
