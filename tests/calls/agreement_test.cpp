// Random calls of every operation give what one thread of the CPU backend gives.
#include <atomic>
#include <iostream>

#include "calls/sweep.h"
#include "support/graph.h"

namespace fastattn::test::calls {
namespace {

using EveryOperation = BackendTest;
FASTATTN_TEST_ON(EveryOperation, kEveryBackend);

Verdict judge_by_cpu(Device& lane, const Call& call, std::string& kernels, Outcome& want) {
  const Placed placed(call, lane);
  kernels = placed.kernels();
  const Outcome got = placed.run_and_read(lane.stream());
  want = reference_outcome(call);
  return compare(call, got, want);
}

bool has_fault(const Outcome& outcome) {
  return std::ranges::count(outcome.statuses, FASTATTN_ERROR_BAD_DATA) > 0;
}

Verdict judge_valid(Device& lane, Call& call, Random& /*random*/, std::string& kernels) {
  Outcome want;
  Verdict verdict = judge_by_cpu(lane, call, kernels, want);
  if (has_fault(want)) verdict.errors += "  valid indices were taken for a fault\n";
  return verdict;
}

TEST_P(EveryOperation, AgreesWithTheCpu) { run_sweep(device(), {.rounds = 5}, judge_valid); }

Verdict judge_graph(Device& lane, Call& call, Random& /*random*/, std::string& kernels) {
  const Placed placed(call, lane);
  kernels = placed.kernels();
  const OwnedLibraryGraph graph =
      capture_calls(lane.stream(), [&] { return placed.launch(lane.stream()); });
  const Outcome direct = placed.run_and_read(lane.stream());
  placed.reset();
  require(fastattn_graph_launch(graph.get()));
  require(fastattn_stream_synchronize(lane.stream()));
  return compare(call, placed.read(), direct);
}

// Freeing memory waits for the whole device, which would break another thread's capture.
TEST_P(EveryOperation, GraphEqualsTheDirectCall) {
  run_sweep(device(), {.serial = true}, judge_graph);
}

// Some garbage is harmless, such as a negative slot or a page that no query sees.
TEST_P(EveryOperation, ReportsGarbageIndices) {
  Sweep sweep{.rounds = 5, .suits = [](const Call& call) { return call.has_indices(); }};
  std::erase_if(sweep.entries, [](const Entry& entry) {
    for (uint64_t seed = 0; seed < 40; ++seed) {
      if (draw_call(entry, Choices(seed), Size::kTiny).has_indices()) return false;
    }
    return true;
  });
  std::atomic<int> faults = 0;
  const int64_t cases =
      run_sweep(device(), sweep, [&](Device& lane, Call& call, Random& random, std::string& names) {
        call.spoil_indices(random);
        Outcome want;
        Verdict verdict = judge_by_cpu(lane, call, names, want);
        faults += has_fault(want) ? 1 : 0;
        return verdict;
      });
  EXPECT_GE(faults, cases / 2);
  if (setting("FASTATTN_TEST_CASES") > 0) std::cout << "  " << faults << " cases had a fault\n";

  for (const Entry& entry : sweep.entries) {
    Call call = draw_call(entry, Choices(1), Size::kTiny);
    std::string kernels;
    Random unused(0);
    EXPECT_EQ(judge_valid(device(), call, unused, kernels).errors, "") << entry.name << " after";
  }
}

TEST(Catalogue, NamesEachCallByItsLastStep) {
  for (const Entry& entry : catalogue()) {
    const Call call = draw_call(entry, Choices(1), Size::kTiny);
    EXPECT_STREQ(call.steps.back().name, entry.name);
    for (const Struct& each : call.structs) {
      EXPECT_EQ(each.fields->back().offset + each.fields->back().size, each.size) << entry.name;
    }
  }
}

// Each written tensor in turn has its last element moved by a quarter of the largest.
TEST(Catalogue, ComparisonFindsPlantedFaults) {
  for (const Entry& entry : device_entries()) {
    int planted = 0;
    for (uint64_t seed = 0; planted < 10; ++seed) {
      const Call call = draw_call(entry, Choices(seed), Size::kTiny);
      const Outcome want = reference_outcome(call);
      for (size_t i = 0; i < call.buffers.size(); ++i) {
        const Buffer& buffer = call.buffers[i];
        // Its rounding is too coarse for a fault of this size.
        const bool coarse = buffer.view.dtype == kBfloat || buffer.tolerance.through == kBfloat;
        Values values = buffer.read(want.images[i]);
        if (!buffer.is_written() || coarse || values.empty() || std::isinf(values.back())) continue;
        double largest = 1;
        for (const double value : values) {
          if (std::abs(value) < 1e9) largest = std::max(largest, std::abs(value));
        }
        const bool integer = buffer.view.dtype > kDouble;
        values.back() =
            integer || values.back() < -1e9 ? values.back() == 0 : values.back() + largest / 4;
        Outcome got = want;
        buffer.write(values, got.images[i]);
        EXPECT_NE(compare(call, got, want).errors, "")
            << entry.name << ", seed " << seed << ", " << buffer.name;
        ++planted;
      }
    }
  }
}

}  // namespace
}  // namespace fastattn::test::calls
