// Problems too large for the whole oracle, or for 32-bit addresses.
#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionLarge = BackendTest;
FASTATTN_TEST_ON(AttentionLarge, kEveryBackend);
using AttentionTunedLarge = BackendTest;
FASTATTN_TEST_ON(AttentionTunedLarge, kTunedBackends);

constexpr int kTokens = 131072;

TEST_P(AttentionLarge, LongSequenceInAWindow) {
  check(
      device(),
      {{.head_dim = 8, .heads = 1, .batch = padded(1, kTokens, kTokens), .window = Window{6, 2}}});
}

// Under a causal mask, a run of queries is a small problem over the keys up to its end. The last
// run is also all that the last keys' gradients depend on.
TEST_P(AttentionTunedLarge, LongCausalSequence) {
  constexpr int kDim = 16, kRun = 6;
  // Peaked weights keep the results well above the allowance for cancellation.
  const Case whole{.dtype = kBfloat,
                   .head_dim = kDim,
                   .heads = 1,
                   .batch = padded(1, kTokens, kTokens),
                   .causal = true,
                   .deviation = 2,
                   .pooled = true};
  const Inputs inputs = make_inputs(whole);
  const Call call(device(), whole, inputs);
  require(call.run_forward());
  require(call.run_backward());
  require(fastattn_stream_synchronize(stream()));
  const Outputs<Values> got{call.out.read(), call.lse.read(), call.dq.read(), call.dk.read(),
                            call.dv.read()};
  for (const Values* values : {&got.out, &got.lse, &got.dq, &got.dk, &got.dv}) {
    EXPECT_TRUE(std::ranges::all_of(*values, [](double x) { return std::isfinite(x); }));
  }
  EXPECT_EQ(call.stray_writes(), "");

  for (const int end : {100, kTokens / 2 + 3, kTokens}) {
    const auto prefix = [&](const Values& all) {
      return Values(all.begin(), all.begin() + end * kDim);
    };
    const auto run = [&](const Values& all, int width) {
      return Values(all.begin() + (end - kRun) * width, all.begin() + end * width);
    };
    Case part = whole;
    part.batch = padded(1, kRun, end);
    const auto want = expect(
        part, {run(inputs.q, kDim), prefix(inputs.k), prefix(inputs.v), run(inputs.dout, kDim)});
    const Shape shape{kRun, kDim};
    std::string errors = mismatch("out", shape, run(got.out, kDim), want.out) +
                         mismatch("lse", {kRun}, run(got.lse, 1), want.lse) +
                         mismatch("dq", shape, run(got.dq, kDim), want.dq);
    if (end == kTokens) {
      errors += mismatch("dk", shape, run(got.dk, kDim),
                         {run(want.dk.want, kDim), run(want.dk.allowed, kDim)});
      errors += mismatch("dv", shape, run(got.dv, kDim),
                         {run(want.dv.want, kDim), run(want.dv.allowed, kDim)});
    }
    EXPECT_EQ(errors, "") << "rows from " << end - kRun << ", " << call.forward_kernel() << ", "
                          << call.backward_kernel();
  }
}

// With one key, out = v and dv = dout. The 17 million elements are handled as float16 bits.
TEST_P(AttentionLarge, ThousandsOfSingleTokens) {
  constexpr int64_t kBatch = 8300, kHeads = 16, kDim = 128, kRow = kHeads * kDim;
  constexpr int64_t kCount = kBatch * kRow;
  // Magnitudes from 1/4 to 1. Each input starts a row after the one before.
  std::vector<uint16_t> bits(kCount + 3 * kRow), result(kCount);
  Random random(1);
  for (uint16_t& element : bits) element = (random.bits() & 0x87FF) + 0x3400;
  const auto inputs = device().allocate(2 * std::ssize(bits));
  device().upload(inputs.get(), bits.data(), 2 * std::ssize(bits));
  const auto outputs = device().allocate(4 * 2 * kCount);
  for (int i = 0; i < 4; ++i)
    device().upload(outputs.get() + 2 * i * kCount, bits.data(), 2 * kCount);
  const auto view = [&](const std::shared_ptr<uint8_t>& memory, int64_t first) {
    return fastattn_tensor{memory.get() + 2 * first, kHalf,          device().kind(), 0, 3, 0,
                           {kBatch, kHeads, kDim},   {kRow, kDim, 1}};
  };
  const Lengths table = ragged(Lengths(kBatch, 1)).queries.table;
  const Tensor offsets(device(), FASTATTN_DTYPE_INT32, {kBatch + 1}),
      lse(device(), kFloat, {kHeads, kBatch});
  offsets.write({table.begin(), table.end()});

  const fastattn_attention_forward_args forward{
      sizeof forward,   view(inputs, 0), view(inputs, kRow), view(inputs, 2 * kRow),
      view(outputs, 0), lse.view(),      offsets.view(),     offsets.view()};
  const fastattn_attention_backward_args backward{
      sizeof backward,           &forward,
      view(inputs, 3 * kRow),    view(outputs, kCount),
      view(outputs, 2 * kCount), view(outputs, 3 * kCount)};
  const OwnedPlan plan = create_plan(context(), {.head_dim = kDim});
  require(fastattn_attention_forward(plan.get(), stream(), &forward));
  require(fastattn_attention_backward(plan.get(), stream(), &backward));
  require(fastattn_stream_synchronize(stream()));

  for (const auto& [output, input] : {std::pair{forward.out, 2}, {backward.dv, 3}}) {
    device().download(result.data(), output.data, 2 * kCount);
    EXPECT_TRUE(std::equal(result.begin(), result.end(), bits.begin() + input * kRow))
        << (input == 2 ? "out is not v" : "dv is not dout");
  }
  // dP - delta is 0, from terms of at least D / 16 that are then scaled by 1 / sqrt(D) and by 1/4.
  const double allowed = relative_allowance(kHalf) * std::sqrt(kDim) / 64;
  for (const fastattn_tensor& gradient : {backward.dq, backward.dk}) {
    device().download(result.data(), gradient.data, 2 * kCount);
    uint16_t largest = 0;
    for (const uint16_t element : result) largest = std::max<uint16_t>(largest, element & 0x7FFF);
    double value = 0;
    decode(kHalf, &largest, 1, 1, &value);
    EXPECT_LE(value, allowed);
  }
}

// All the tensors are interleaved in one sparse buffer, where offsets pass 2^31 elements.
TEST_P(AttentionLarge, OffsetsBeyond32Bits) {
  constexpr int64_t kLength = 34, kTokenStride = int64_t{1} << 26, kSlot = 4096;
  const Case c{.batch = ragged({30, 4}), .pooled = true};
  Call call(device(), c);
  void* memory = nullptr;
  require(fastattn_allocate(context(), 2 * kLength * kTokenStride, &memory));
  const std::array views{&call.forward.q,     &call.forward.k,   &call.forward.v,
                         &call.backward.dout, &call.forward.out, &call.backward.dq,
                         &call.backward.dk,   &call.backward.dv};
  std::vector<fastattn_tensor> compact;
  for (fastattn_tensor* view : views) {
    compact.push_back(*view);
    view->data = static_cast<char*>(memory) + compact.size() * kSlot;
    view->strides[0] = kTokenStride;
    require(fastattn_copy(stream(), view, &compact.back()));
  }
  EXPECT_TRUE(succeeds(call.run_forward()));
  EXPECT_TRUE(succeeds(call.run_backward()));
  for (size_t i = 0; i < views.size(); ++i) require(fastattn_copy(stream(), &compact[i], views[i]));
  EXPECT_EQ(call.forward_errors(reference_for(c)->expected), "") << call.forward_kernel();
  EXPECT_EQ(call.backward_errors(reference_for(c)->expected), "") << call.backward_kernel();
  require(fastattn_free(context(), memory));
}

}  // namespace
}  // namespace fastattn::test::attention
