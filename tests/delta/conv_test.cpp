// The short convolution against the oracle. A GPU block takes a run of 16 to 256 tokens, in groups
// of 2 to 32, and 128 to 512 channels. The CPU takes 32 tokens of 128 channels at a time.
#include "delta/conv.h"

namespace fastattn::test::delta {
namespace {

using ShortConv = BackendTest;
FASTATTN_TEST_ON(ShortConv, kEachDevice);

constexpr int kOrders = static_cast<int>(Order::kStrided) + 1;

// Each case with its channels contiguous, and with its tokens.
Convs in_both_orders(const Convs& cases) {
  Convs result = cases;
  for (Conv c : cases) {
    c.inputs = c.outputs = Order::kTokens;
    result.push_back(c);
  }
  return result;
}

TEST_P(ShortConv, SanitizeEveryWidth) {
  Convs cases;
  for (int taps = 1; taps <= 8; ++taps) {
    const Lengths lengths{35, 0, 1, 2, 6, 16, 17};
    cases.push_back({.taps = taps,
                     .batch = taps % 2 == 0 ? with_margin(lengths) : with_lengths(50, lengths),
                     .carry = taps % 3 == 1 ? Carry::kInPlace : Carry::kBoth,
                     .float_filter = taps == 5});
  }
  check(device(), in_every_type(in_both_orders(cases)));
}

TEST_P(ShortConv, SanitizeChannelsAtBandEdges) {
  Convs cases;
  for (const int channels : {0, 1, 3, 4, 31, 33, 128, 129, 258, 512, 516})
    cases.push_back({.channels = channels, .taps = channels == 258 ? 8 : 4, .batch = full(2, 37)});
  check(device(), in_alternate_types(in_both_orders(cases)));
}

// A warp then takes 248 or 256 tokens at a time, from where x is aligned, and runs of 4,096.
TEST_P(ShortConv, SanitizeContiguousTokens) {
  Convs cases;
  for (const int taps : {1, 3, 4, 7, 8}) {
    for (const Batch& batch :
         {full(2, 256), with_lengths(301, {301, 0, 247, 2, 249}), with_margin({5, 4099, 0, 9})}) {
      cases.push_back({.channels = 6,
                       .taps = taps,
                       .batch = batch,
                       .carry = taps % 2 == 0 ? Carry::kInPlace : Carry::kBoth,
                       .silu = taps != 3,
                       .inputs = Order::kTokens});
    }
  }
  cases.push_back({.batch = ragged({200, 1, 3}), .slots = {2, -1, 0}, .inputs = Order::kTokens});
  cases.push_back({.batch = with_offsets(400, {9, 200, 90, 300}), .inputs = Order::kTokens});
  check(device(), in_every_type(cases));
}

TEST_P(ShortConv, SanitizeCrossedAxes) {
  Convs cases;
  for (const Batch& batch :
       {full(2, 64), with_lengths(131, {131, 5}), with_margin({70, 9}), full(2, 9)}) {
    cases.push_back(
        {.channels = 68, .batch = batch, .inputs = Order::kTokens, .outputs = Order::kChannels});
    cases.push_back({.channels = 33, .batch = batch, .outputs = Order::kTokens});
  }
  check(device(), in_every_type(cases));
}

TEST_P(ShortConv, SanitizeDecoding) {
  Convs cases;
  for (int order = 0; order < kOrders; ++order) {
    const auto states = static_cast<Order>(order);
    cases.push_back({.batch = full(3, 1), .carry = Carry::kInPlace, .states = states});
    cases.push_back({.taps = 7, .batch = full(3, 1), .slots = {4, -1, 0}, .states = states});
    cases.push_back({.batch = ragged({1, 40, 2, 0}), .slots = {1, 5, 0, 3}, .states = states});
  }
  check(device(), in_every_type(cases));
}

TEST_P(ShortConv, SanitizeEmptyBatches) {
  Convs cases;
  for (const Batch& batch : {full(0, 5), full(2, 0), ragged({0, 0}), with_offsets(90, {4}),
                             with_lengths(70, {0, 0}), with_offsets(200, {70, 75, 100})})
    cases.push_back({.batch = batch});
  check(device(), in_both_orders(cases));
}

TEST_P(ShortConv, SanitizeFaults) {
  Convs cases{{.batch = with_lengths(40, {40, 41, -1}), .carry = Carry::kInPlace},
              {.channels = 0, .batch = with_lengths(4, {5})},
              {.batch = full(3, 20), .slots = {1, 5, 0}},
              {.batch = full(3, 1), .slots = {2, 0, 2}}};
  for (const Lengths& offsets : kBadOffsets) cases.push_back({.batch = with_offsets(40, offsets)});
  check(device(), in_both_orders(cases));
}

// Runs grow with the size of the streams, most of whose rows here lie after the last sequence.
TEST_P(ShortConv, LongRuns) {
  const Conv c{.channels = 8, .batch = with_margin({300, 70, 1})};
  const Reference reference = c.solve();
  for (const Order order : {Order::kChannels, Order::kMisaligned}) {
    const Call<Conv> call(device(), c);
    call.load(c.setup(), reference);
    const int64_t rows = device().is_gpu() ? 1 << 24 : 1 << 10, used = c.batch.queries.extent;
    const auto memory = device().allocate_once(2 * rows * c.channels + 2);
    Conv::Forward forward = call.forward;
    Conv::Backward backward = call.backward;
    const auto inputs = device().allocate_once(4 * rows * c.channels + 2);
    const auto spread = [&](fastattn_tensor& view, uint8_t* data) {
      fastattn_tensor head = view;
      head.data = order == Order::kMisaligned ? data + 2 : data;
      require(fastattn_copy(stream(), &head, &view));
      view = head;
      view.shape[0] = rows;
    };
    const auto gather = [&](const char* name, fastattn_tensor view) {
      view.shape[0] = used;
      require(fastattn_copy(stream(), &call.tensors.at(name).view(), &view));
    };
    spread(forward.x, inputs.get());
    spread(backward.dy, inputs.get() + 2 * rows * c.channels);
    spread(forward.y, memory.get());
    backward.dx = forward.y;
    backward.forward = &forward;
    forward.workspace = backward.workspace = nullptr;
    forward.workspace_bytes = backward.workspace_bytes = 0;
    require(Conv::kForward.run(call.plan.get(), stream(), &forward));
    gather("y", forward.y);
    require(Conv::kBackward.run(call.plan.get(), stream(), &backward));
    gather("dx", backward.dx);
    require(fastattn_stream_synchronize(stream()));
    EXPECT_EQ(call.errors(reference), "");
  }
}

// It reaches only the W outputs whose taps cover it.
TEST_P(ShortConv, InfinityStaysLocal) {
  for (const Conv& c : in_both_orders({{.taps = 2, .batch = full(1, 20), .silu = false},
                                       {.taps = 5, .batch = full(1, 60), .silu = false}})) {
    Reference reference{c.draw()};
    reference.inputs["x"][3 * c.channels] = kInfinity;
    const Call<Conv> call(device(), c);
    call.load(c.setup(), reference);
    ASSERT_EQ(call.run(), "");
    const Values y = call.tensors.at("y").read();
    EXPECT_EQ(std::ranges::count_if(y, [](double x) { return !std::isfinite(x); }), c.taps);
  }
}

Conv draw_conv(uint64_t seed) {
  Random random(seed);
  Lengths lengths(random.between(1, 4));
  for (int& length : lengths) length = draw_length(random, random.pick({8, 70}));
  const auto order = [&] {
    return random.chance(0.5) ? Order::kChannels
                              : static_cast<Order>(random.between(0, kOrders - 1));
  };
  return {.dtype = random.pick({kHalf, kBfloat, kFloat}),
          .channels = random.chance(0.7) ? 4 * random.between(1, 12) : random.between(1, 50),
          .taps = random.chance(0.4) ? 4 : random.between(1, 8),
          .batch = random.chance(0.5) ? with_margin(lengths) : with_lengths(70, lengths),
          .carry = static_cast<Carry>(random.between(0, static_cast<int>(Carry::kNone))),
          .silu = random.chance(0.7),
          .bias = random.chance(0.5),
          .float_filter = random.chance(0.3),
          .tap_major = random.chance(0.2),
          .inputs = order(),
          .outputs = order(),
          .states = order(),
          .pooled = random.chance(0.3),
          .seed = seed};
}

TEST_P(ShortConv, Property) { check(device(), random_cases(draw_conv)); }

}  // namespace
}  // namespace fastattn::test::delta
