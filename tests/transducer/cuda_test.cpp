// The transducer in captured graphs.
#include "support/cuda.h"

#include "support/cases.h"
#include "transducer/call.h"

namespace fastattn::test::transducer {
namespace {

using TransducerCuda = BackendTest;
FASTATTN_TEST_ON(TransducerCuda, kGpuBackends);

void expect_replays(Device& device, Operation operation, bool pooled,
                    const std::vector<int>& durations = {}) {
  constexpr int kNodes = 400;
  const auto with_lengths = [&](const Lengths& frames, const Lengths& labels) {
    Case c{.operation = operation,
           .batch = {frames, labels, 40, 9},
           .features = 24,
           .classes = 21,
           .durations = durations,
           .rng_pointers = true,
           .pooled = pooled};
    c.packed = !c.is_fused();
    c.bound = c.slack = kNodes - c.batch.nodes();
    c.dropout_p = c.has_joint() ? 0.3 : 0;
    c.seed += frames[0];
    return c;
  };
  const Call call(device, with_lengths({0, 0, 0}, {0, 0, 0}));
  const OwnedGraph graph = capture(device.stream(), [&] {
    const fastattn_status status = call.run_forward();
    return status != FASTATTN_SUCCESS ? status : call.run_backward();
  });
  EXPECT_EQ(call.stray_writes(), "") << "capturing ran something";
  // The second batch does not fit.
  for (const Case& c : {with_lengths({33, 5, 17}, {6, 8, 2}), with_lengths({40, 3, 30}, {8, 1, 4}),
                        with_lengths({2, 0, 40}, {0, 3, 7})}) {
    const Reference reference = make_reference(c);
    call.load(c, reference);
    launch_graph(graph, device.stream());
    EXPECT_EQ(status_errors(device, "transducer_", FASTATTN_SUCCESS, c.slack < 0), "");
    call.saved.accept();
    EXPECT_EQ(call.errors(reference), "") << c.describe();
  }
}

TEST_P(TransducerCuda, GraphReplaysWithNewLengthsAndMask) {
  for (const bool pooled : {false, true}) {
    expect_replays(device(), Operation::kFused, pooled);
    expect_replays(device(), Operation::kFused, pooled, {0, 1, 3});
    if (GetParam() != FASTATTN_BACKEND_GENERAL) continue;
    expect_replays(device(), Operation::kLoss, pooled, {1, 2});
    expect_replays(device(), Operation::kJoint, pooled);
    expect_replays(device(), Operation::kLoss, pooled);
  }
}

}  // namespace
}  // namespace fastattn::test::transducer
