// The products in captured graphs.
#include "support/cuda.h"

#include "staged/call.h"
#include "support/cases.h"

namespace fastattn::test::staged {
namespace {

using StagedCuda = BackendTest;
FASTATTN_TEST_ON(StagedCuda, kGeneralAndSm80);

// Captures every product of `c`, and replays them on each batch in a buffer of the same size.
void expect_replays(Device& device, Case c, const std::vector<Batch>& batches) {
  const Call call(device, c);
  const OwnedGraph graph = capture(device.stream(), [&]() -> fastattn_status {
    for (const Call::Step& step : call.steps) {
      if (const fastattn_status status = step.run(); status != FASTATTN_SUCCESS) return status;
    }
    return FASTATTN_SUCCESS;
  });
  EXPECT_EQ(call.stray_writes(), "") << "capturing ran something";
  for (const Batch& batch : batches) {
    c.batch = batch;
    c.slack = element_count(call.scores.shape()) - score_count(batch, c.heads);
    c.seed += 1;
    const Reference reference = make_reference(c);
    call.load(c, reference);
    launch_graph(graph, device.stream());
    EXPECT_EQ(status_errors(device, "staged_", FASTATTN_SUCCESS, reference.faulty), "");
    EXPECT_EQ(call.errors(reference), "") << c.describe() << " | " << call.steps[0].kernel;
  }
}

TEST_P(StagedCuda, GraphReplaysWithNewOffsets) {
  // The second batch does not fit.
  const std::vector<Batch> batches{from_offsets(100, 160, {0, 30, 31, 100}, {0, 9, 50, 111}),
                                   from_offsets(100, 160, {0, 9, 99, 100}, {0, 9, 150, 160}),
                                   from_offsets(100, 160, {2, 2, 9, 20}, {0, 5, 150, 153})};
  for (const bool pooled : {false, true}) {
    expect_replays(device(), {.head_dim = 24, .batch = batches[0], .pooled = pooled}, batches);
  }
}

TEST_P(StagedCuda, GraphReplaysPaddedProducts) {
  const Batch batch = padded(2, 33, 40);
  expect_replays(device(), {.batch = batch, .storage = Storage::kHeadMajor}, {batch, batch});
}

}  // namespace
}  // namespace fastattn::test::staged
