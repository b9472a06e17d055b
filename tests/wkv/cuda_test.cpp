// Forward and backward in a captured graph.
#include "support/cuda.h"

#include "wkv/call.h"

namespace fastattn::test::wkv {
namespace {

using Wkv67Cuda = BackendTest;
FASTATTN_TEST_ON(Wkv67Cuda, kGpuBackends);

// Captures the first of the cases, which have the same shapes, and replays the graph on each.
void expect_replays(Device& device, Cases cases, int version, bool pooled) {
  for (size_t i = 0; i < cases.size(); ++i) {
    cases[i].version = version;
    cases[i].pooled = pooled;
    cases[i].seed = i + 1;
  }
  Call call(device, cases.front());
  const OwnedGraph graph = capture(device.stream(), [&] {
    const fastattn_status status = launch(call.plan.get(), device.stream(), &call.forward);
    if (status != FASTATTN_SUCCESS || !cases.front().has(kDy)) return status;
    return launch(call.plan.get(), device.stream(), &call.backward);
  });
  EXPECT_EQ(call.stray_writes(), "") << "capturing ran something";
  for (const Case& c : cases) {
    const Reference reference = make_reference(c);
    call.load(c, reference);
    launch_graph(graph, device.stream());
    EXPECT_EQ(status_errors(device, "rwkv_wkv", FASTATTN_SUCCESS, reference.faulty), "");
    EXPECT_EQ(call.errors(reference), "") << c.describe();
  }
}

// Which sequences are long enough to split changes from one replay to the next.
TEST_P(Wkv67Cuda, GraphReplaysWithNewLengths) {
  Cases padded_cases, ragged_cases;
  for (const Lengths& lengths : {Lengths{20, 450}, {451, 33}, {400, 0}}) {
    padded_cases.push_back({.size = 32, .heads = 2, .batch = with_lengths(450, lengths)});
  }
  for (const Lengths& offsets : {Lengths{0, 30, 31, 800}, {0, 400, 790, 799}, {2, 2, 9, 60}}) {
    ragged_cases.push_back({.size = 32, .heads = 2, .batch = with_offsets(800, offsets)});
  }
  for (const int version : {6, 7}) {
    expect_replays(device(), padded_cases, version, version == 6);
    expect_replays(device(), ragged_cases, version, version == 7);
  }
}

TEST_P(Wkv67Cuda, GraphReplaysWithNewSlots) {
  Cases cases;
  // The pool has five rows, so the third step has a fault, as has the fourth.
  for (const Lengths& slots : {Lengths{4, 0, 2}, {0, -1, 4}, {1, 5, 0}, {3, 1, 3}, {2, 3, 4}}) {
    cases.push_back({.batch = full(3, 1), .slots = slots});
  }
  for (const int version : {6, 7}) expect_replays(device(), cases, version, true);
}

TEST_P(Wkv67Cuda, GraphReplaysForgetEarlierValues) {
  for (const Carry carry : {Carry::kBoth, Carry::kInPlace}) {
    Cases cases(4, {.dtype = kHalf, .size = 32, .batch = full(2, 100), .carry = carry});
    cases[1].growths = {{1, 50, 2}};
    cases[2].huge = Huge::kState;
    for (const int version : {6, 7}) expect_replays(device(), cases, version, version == 6);
  }
}

}  // namespace
}  // namespace fastattn::test::wkv
