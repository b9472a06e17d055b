// Softmax in captured graphs.
#include "support/cuda.h"

#include "softmax/call.h"
#include "support/cases.h"

namespace fastattn::test::softmax {
namespace {

using SoftmaxCuda = BackendTest;
FASTATTN_TEST_ON(SoftmaxCuda, kOneGpuBackend);

TEST_P(SoftmaxCuda, GraphReplaysWithNewOffsetsAndMask) {
  constexpr int64_t kElements = 20000;
  for (const bool pooled : {false, true}) {
    Case c{.batch = from_offsets(100, 700, {0, 0, 0, 0}, {0, 0, 0, 0}),
           .slack = kElements,
           .dropout_p = 0.3,
           .mask = kFull,
           .rng_pointers = true,
           .pooled = pooled};
    const Call call(device(), c);
    const OwnedGraph graph = capture(stream(), [&] {
      const fastattn_status status = call.run_forward();
      return status != FASTATTN_SUCCESS ? status : call.run_backward();
    });
    EXPECT_EQ(call.stray_writes(), "") << "capturing ran something";
    // The second batch does not fit.
    for (const Batch& batch : {from_offsets(100, 700, {0, 30, 31, 100}, {0, 9, 50, 111}),
                               from_offsets(100, 700, {0, 30, 99, 100}, {0, 9, 600, 700}),
                               from_offsets(100, 700, {2, 2, 9, 20}, {0, 5, 690, 693})}) {
      c.batch = batch;
      c.slack = kElements - score_count(batch, c.heads);
      c.seed += 1;
      const Reference reference = make_reference(c);
      call.load(c, reference);
      launch_graph(graph, stream());
      EXPECT_EQ(status_errors(device(), "softmax_", FASTATTN_SUCCESS, c.slack < 0), "");
      EXPECT_EQ(call.errors(reference), "") << c.describe();
    }
  }
}

}  // namespace
}  // namespace fastattn::test::softmax
