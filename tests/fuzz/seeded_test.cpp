// The fuzz target on seeded inputs, with no fuzzer behind it.
#include <gtest/gtest.h>

#include <iostream>

#include "fuzz/target.h"
#include "support/device.h"

namespace fastattn::test::fuzz {
namespace {

TEST(Fuzz, SeededInputsBreakNoRule) {
  constexpr int64_t kUsualCount = 5000;
  const int64_t first = setting("FASTATTN_TEST_SEED", 1000);
  const int64_t count = setting("FASTATTN_TEST_CASES", kUsualCount);
  Monitor monitor;
  for (int64_t seed = first; seed < first + count; ++seed) {
    if (setting("FASTATTN_TEST_VERBOSE") != 0) std::cerr << "seed " << seed << '\n';
    const auto input = std::bit_cast<std::array<uint8_t, 8>>(Random(seed).bits());
    try {
      run_input(std::span(input).first(5), monitor);
    } catch (const std::runtime_error& error) {
      FAIL() << "seed " << seed << ": " << error.what();
    }
  }
  if (count != kUsualCount) std::cout << monitor.report();
  if (count < kUsualCount) return;
  // Neither all refusals nor none: either would leave half the code unvisited.
  for (const auto& [function, calls] : monitor.counts()) {
    EXPECT_GT(calls.accepted, 0) << function.stem << function.suffix;
    if (function.suffix.empty()) continue;
    EXPECT_LT(calls.accepted, calls.calls) << function.stem << function.suffix;
  }
}

}  // namespace
}  // namespace fastattn::test::fuzz
