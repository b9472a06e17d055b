// The operations in captured graphs. Each replay has new inputs and a new bit mask.
#include "support/cuda.h"

#include "blocksparse/call.h"
#include "blocksparse/fused.h"

namespace fastattn::test::blocksparse {
namespace {

using BlocksparseCuda = BackendTest;
FASTATTN_TEST_ON(BlocksparseCuda, kGpuBackends);

constexpr Pattern kPattern{.per_head = true, .holes = true, .bits = Bits::kMostlyOnes};

void replay(const OwnedGraph& graph, fastattn_stream stream) {
  launch_graph(graph, stream);
  require(fastattn_stream_synchronize(stream));
}

TEST_P(BlocksparseCuda, GraphReplaysTheSeparateOperations) {
  Case c{.pattern = kPattern, .rows = 5, .columns = 9, .sparse = kBfloat, .pooled = true};
  const Call call(device(), c, make_reference(c));
  const OwnedGraph graph = capture(stream(), [&] { return call.run(); });
  EXPECT_EQ(call.stray_writes(), "") << "capturing ran something";
  for (c.seed = 2; c.seed < 4; ++c.seed) {
    const Reference reference = make_reference(c);
    call.load(reference);
    replay(graph, stream());
    EXPECT_EQ(call.errors(reference), "") << c.describe() << call.kernels();
  }
}

TEST_P(BlocksparseCuda, GraphReplaysFusedAttention) {
  for (const bool pooled : {false, true}) {
    FusedCase c{kPattern,
                {.head_dim = pooled ? 72 : 32,
                 .group = 2,
                 .batch = padded(1, 140, 200),
                 .causal = pooled,
                 .dropout_p = 0.3,
                 .rng_pointers = true,
                 .pooled = pooled}};
    const auto first = reference_for(c);
    const FusedCall call(device(), c, first->blocks, first->inputs);
    const OwnedGraph graph = capture(stream(), [&] { return call.run(); });
    EXPECT_EQ(call.stray_writes(), "") << "capturing ran something";
    for (c.dense.seed = 2; c.dense.seed < 4; ++c.dense.seed) {
      c.dense.rng_offset += 100;
      const auto reference = reference_for(c);
      call.load(c.dense, reference->inputs);
      call.mask.write(reference->blocks.mask);
      replay(graph, stream());
      EXPECT_EQ(call.errors(reference->expected), "") << c.describe() << call.kernels();
    }
  }
}

}  // namespace
}  // namespace fastattn::test::blocksparse
