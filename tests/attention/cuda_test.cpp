// Attention on the caller's streams and in captured graphs.
#include "support/cuda.h"

#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionCuda = BackendTest;
FASTATTN_TEST_ON(AttentionCuda, kGpuBackends);

OwnedGraph capture_both_passes(const Call& call) {
  return capture(call.device.stream(), [&] {
    const fastattn_status status = call.run_forward();
    return status != FASTATTN_SUCCESS ? status : call.run_backward();
  });
}

// Runs the graph on another case of the same shapes, and returns its status.
fastattn_status replay(const OwnedGraph& graph, const Call& call, const Case& c) {
  const auto reference = reference_for(c);
  call.load(c, reference->inputs);
  for (const Tensor* output : {&call.out, &call.lse, &call.dq, &call.dk, &call.dv})
    output->fill(12345);
  launch_graph(graph, call.device.stream());
  require_cuda(cudaStreamSynchronize(cuda_stream(call.device.stream())));
  EXPECT_EQ(call.errors(reference->expected), "")
      << c.describe() << " | " << call.forward_kernel() << " | " << call.backward_kernel();
  return fastattn_stream_synchronize(call.device.stream());
}

TEST_P(AttentionCuda, GraphReplaysWithNewLengthsAndMask) {
  const std::vector<Batch> ragged_batches{
      from_offsets(300, 280, {0, 100, 200, 300}, {0, 90, 180, 280}),
      from_offsets(300, 280, {0, 1, 1, 290}, {0, 200, 210, 280}),
      from_offsets(300, 280, {7, 20, 60, 61}, {0, 0, 270, 275})};
  const std::vector<Batch> padded_batches{padded(140, 200, {140, 5}, {9, 200}),
                                          padded(140, 200, {0, 130}, {200, 129})};
  for (const auto& batches : {ragged_batches, padded_batches}) {
    for (const bool pooled : {false, true}) {
      Case c{.head_dim = pooled ? 128 : 64,
             .group = 2,
             .batch = batches.front(),
             .causal = pooled,
             .dropout_p = 0.3,
             .rng_pointers = true,
             .pooled = pooled};
      const Call call(device(), c);
      const OwnedGraph graph = capture_both_passes(call);
      EXPECT_EQ(call.stray_writes(), "") << "capturing ran something";
      for (const Batch& batch : batches) {
        c.batch = batch;
        EXPECT_TRUE(succeeds(replay(graph, call, c)));
        c.seed += 1;
        c.rng_offset += 100;
      }
    }
  }
}

TEST_P(AttentionCuda, GraphReplaysSplitKeysAndRepacking) {
  for (Case c : Cases{{},
                      {.head_dim = 44},
                      {.storage = Storage::kMisaligned},
                      {.head_dim = 192, .value_dim = 128},
                      {.head_dim = 320, .value_dim = 264}}) {
    c.batch = padded(2, 900, {2, 1}, {900, 70});
    const Call call(device(), c);
    const OwnedGraph graph = capture_both_passes(call);
    EXPECT_TRUE(succeeds(replay(graph, call, c)));
    c.batch = padded(2, 900, {0, 2}, {5, 833});
    EXPECT_TRUE(succeeds(replay(graph, call, c)));
  }
}

// Each replay must find anew which tiles it can skip.
TEST_P(AttentionCuda, GraphReplaysWithNewMasks) {
  const auto replay_each = [](Case c, auto& field_of, const auto& values) {
    const Call call(device(), c);
    const OwnedGraph graph = capture_both_passes(call);
    for (const auto value : values) {
      field_of(c) = value;
      ++c.seed;
      EXPECT_TRUE(succeeds(replay(graph, call, c)));
    }
  };
  const auto blocks = [](Case& c) -> BlockValues& { return c.block_mask.values; };
  const auto keys = [](Case& c) -> KeyMask& { return c.key_mask; };
  const auto pairs = [](Case& c) -> MaskValues& { return c.mask.values; };
  const auto additive = [](Case& c) -> MaskValues& { return c.bias.pattern; };
  const std::array patterns{MaskValues::kTiles, MaskValues::kZeros, MaskValues::kOnes,
                            MaskValues::kChunks};
  for (const bool pooled : {false, true}) {
    const Case base{.dtype = kBfloat,
                    .head_dim = pooled ? 128 : 64,
                    .group = 2,
                    .batch = pooled ? ragged({270, 9}, {390, 140}) : padded(1, 270, 390),
                    .pooled = pooled};
    Case c = base;
    c.block_mask = {BlockValues::kFew, pooled ? 128 : 64, pooled ? 128 : 48};
    replay_each(c, blocks,
                std::array{BlockValues::kFew, BlockValues::kZeros, BlockValues::kOnes,
                           BlockValues::kCrossed});
    c = base;
    c.key_mask = KeyMask::kOnes;
    replay_each(
        c, keys,
        std::array{KeyMask::kTileHoles, KeyMask::kZeros, KeyMask::kOnes, KeyMask::kLeftPadding});
    c = base;
    c.mask = {MaskValues::kOnes, 0b0010};
    replay_each(c, pairs, patterns);
    c = base;
    c.bias = {BiasValues::kLowestMask, false, 0b0010};
    replay_each(c, additive, patterns);
  }
}

TEST_P(AttentionCuda, GraphReportsEachReplaysFault) {
  const Case good{.batch = from_offsets(90, 90, {0, 20, 90}, {0, 70, 90})};
  const Case bad{.batch = from_offsets(90, 90, {0, 20, 91}, {0, 70, 90})};
  const Call call(device(), good);
  const OwnedGraph graph = capture_both_passes(call);
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_TRUE(fails(replay(graph, call, bad), FASTATTN_ERROR_BAD_DATA, "offsets_q[2] is 91"));
    EXPECT_TRUE(succeeds(replay(graph, call, good)));
  }
}

TEST_P(AttentionCuda, GraphOfTheDropoutMaskDrawsAnew) {
  const Tensor mask(device(), FASTATTN_DTYPE_BOOL, {1, 2, 20, 20}),
      offset(device(), FASTATTN_DTYPE_INT64, {1});
  const fastattn_attention_dropout_mask_args args{
      sizeof args, mask.view(), 0.5, {3, 0, nullptr, static_cast<const uint64_t*>(offset.data())}};
  const OwnedPlan plan = create_plan(context(), {});
  const OwnedGraph graph = capture(
      stream(), [&] { return fastattn_attention_dropout_mask(plan.get(), stream(), &args); });
  for (const uint64_t value : {1, 2}) {
    offset.fill(static_cast<double>(value));
    launch_graph(graph, stream());
    EXPECT_EQ(
        mismatch("mask", mask, exactly(dropout_mask(Device::cpu(), mask.shape(), 0.5, {3, value}))),
        "");
  }
}

TEST_P(AttentionCuda, RunsOnWrappedStreams) {
  const Case c{.batch = ragged({130, 9}), .pooled = true};
  const OwnedCudaStream blocking = create_cuda_stream(cudaStreamDefault);
  const OwnedCudaStream non_blocking = create_cuda_stream(cudaStreamNonBlocking);
  for (cudaStream_t native : {cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread, blocking.get(),
                              non_blocking.get()}) {
    const OwnedStream wrapped = wrap_stream(context(), native);
    const Call call(device(), c);
    require(call.run_forward(wrapped.get()));
    require(call.run_backward(wrapped.get()));
    require_cuda(cudaStreamSynchronize(native));
    EXPECT_EQ(call.errors(reference_for(c)->expected), "") << "stream " << native;
    EXPECT_TRUE(succeeds(fastattn_stream_check(wrapped.get())));
  }
}

}  // namespace
}  // namespace fastattn::test::attention
