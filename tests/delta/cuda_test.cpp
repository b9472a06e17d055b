// The delta rule and the short convolution in a captured graph.
#include "support/cuda.h"

#include "delta/conv.h"
#include "delta/rule.h"

namespace fastattn::test::delta {
namespace {

using DeltaCuda = BackendTest;
FASTATTN_TEST_ON(DeltaCuda, kGpuBackends);

// Captures the first of the cases, which have the same shapes, and replays the graph on each.
template <class Case>
void expect_replays(Device& device, std::vector<Case> cases) {
  const Call<Case> call(device, cases.front());
  const OwnedGraph graph = capture(device.stream(), [&] {
    const fastattn_status status = call.launch_forward();
    return status == FASTATTN_SUCCESS && cases.front().slots.empty() ? call.launch_backward()
                                                                     : status;
  });
  EXPECT_EQ(call.stray_writes(), "") << "capturing ran something";
  for (uint64_t seed = 1; Case& c : cases) {
    c.seed = seed++;
    const auto reference = cached<Reference>(c.describe(), [&] { return c.solve(); });
    call.load(c.setup(), *reference);
    launch_graph(graph, device.stream());
    EXPECT_EQ(status_errors(device, "recurrence_", FASTATTN_SUCCESS, reference->faulty), "");
    EXPECT_EQ(call.errors(*reference), "") << c.describe();
  }
}

TEST_P(DeltaCuda, GraphReplaysWithNewOffsets) {
  Rules rules;
  Convs convs;
  for (const Lengths& offsets : {Lengths{0, 30, 31, 800}, {0, 400, 9, 799}, {2, 2, 9, 60}}) {
    rules.push_back({.key_heads = 1, .group = 2, .batch = with_offsets(800, offsets)});
    convs.push_back({.batch = with_offsets(800, offsets), .pooled = true});
  }
  rules.insert(rules.begin() + 1, rules.front())->growths = {{2, 500, 1}};
  for (const Gate gate : {Gate::kPerHead, Gate::kPerChannel})
    expect_replays(device(), with_gates(rules, {gate}));
  expect_replays(device(), convs);
}

TEST_P(DeltaCuda, GraphReplaysWithNewSlots) {
  Rules rules;
  Convs convs;
  // The pool has five rows, so the third step has a fault, as has the fourth.
  for (const Lengths& slots : {Lengths{4, 0, 2}, {0, -1, 4}, {1, 5, 0}, {3, 1, 3}, {2, 3, 4}}) {
    rules.push_back({.batch = full(3, 1), .slots = slots, .pooled = true});
    convs.push_back({.batch = full(3, 1), .slots = slots});
  }
  expect_replays(device(), rules);
  expect_replays(device(), convs);
}

}  // namespace
}  // namespace fastattn::test::delta
