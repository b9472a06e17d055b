#include "support/cases.h"

#include <atomic>
#include <iostream>
#include <map>
#include <mutex>

#include "support/parallel.h"

namespace fastattn::test {

std::shared_ptr<const void> cached_object(
    const std::string& key, const std::function<std::shared_ptr<const void>()>& make) {
  constexpr size_t kMostCached = 256;
  static std::mutex mutex;
  static std::string cached_test;
  static std::map<std::string, std::shared_ptr<const void>> objects;
  {
    // GoogleTest runs a test's backends one after another, so only one test's objects are kept.
    const std::scoped_lock lock(mutex);
    const testing::TestInfo& info = *testing::UnitTest::GetInstance()->current_test_info();
    std::string test = std::string(info.test_suite_name()) + '.' + info.name();
    test = test.substr(0, test.find('/'));
    if (test != cached_test) objects.clear();
    cached_test = test;
    if (const auto found = objects.find(key); found != objects.end()) return found->second;
  }
  std::shared_ptr<const void> object = make();
  const std::scoped_lock lock(mutex);
  if (objects.size() < kMostCached) objects.emplace(key, object);
  return object;
}

void run_cases(Device& device, std::vector<std::string> titles, const CaseRunner& run) {
  constexpr int kMostReports = 12;
  static const bool verbose = setting("FASTATTN_TEST_VERBOSE") != 0;
  // More threads would only queue for the driver, and each one's buffers are fresh memory.
  constexpr size_t kMostLanes = 8;
  const size_t lanes = verbose || Device::exact_allocations() ? 1 : kMostLanes;

  std::vector<std::string> errors(titles.size());
  std::atomic<size_t> next = 0;
  parallel_for(std::min(lanes, titles.size()), [&](size_t lane) {
    for (size_t i = next++; i < titles.size(); i = next++) {
      if (verbose) std::cerr << titles[i] << '\n';
      try {
        errors[i] = run(device.lane(lane), i, titles[i]);
      } catch (const std::runtime_error& error) {
        errors[i] = text("  ", error.what(), '\n');
        next = titles.size();  // after a CUDA error nothing else would work
      }
    }
  });
  int failures = 0;
  for (size_t i = 0; i < titles.size(); ++i) {
    if (errors[i].empty() || ++failures > kMostReports) continue;
    errors[i].pop_back();
    ADD_FAILURE() << titles[i] << '\n' << errors[i];
  }
  if (failures > kMostReports) {
    ADD_FAILURE() << failures << " of " << titles.size() << " cases failed";
  }
}

std::string status_errors(Device& device, const char* operation, fastattn_status status,
                          bool faulty) {
  if (device.is_gpu()) {
    require(status);
    status = fastattn_stream_synchronize(device.stream());
  }
  if (status != FASTATTN_ERROR_BAD_DATA) require(status);
  const testing::AssertionResult result =
      faulty ? fails(status, FASTATTN_ERROR_BAD_DATA, operation) : succeeds(status);
  if (!result) return text("  ", operation, ": ", result.message(), '\n');
  if (succeeds(fastattn_stream_check(device.stream()))) return {};
  return text("  ", operation, " reported its fault twice\n");
}

}  // namespace fastattn::test
