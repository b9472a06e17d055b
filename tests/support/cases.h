// Runs a family's list of cases. A Case has a `dtype`, and a describe() that identifies it.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "support/fixture.h"

namespace fastattn::test {

// For outputs that must become NaN, where the usual poison would pass.
inline constexpr double kStale = 12345;

std::shared_ptr<const void> cached_object(const std::string& key,
                                          const std::function<std::shared_ptr<const void>()>& make);

// make()'s result, computed once for all the backends of the current test.
template <class T, class Make>
std::shared_ptr<const T> cached(const std::string& key, const Make& make) {
  return std::static_pointer_cast<const T>(
      cached_object(key, [&] { return std::make_shared<const T>(make()); }));
}

// Returns a line for each thing that is wrong, and may add to the case's title.
using CaseRunner = std::function<std::string(Device& lane, size_t index, std::string& title)>;

// Runs cases on several threads, each with its own stream, and reports those that fail.
void run_cases(Device& device, std::vector<std::string> titles, const CaseRunner& run);

template <class Case>
void check_cases(Device& device, const std::vector<Case>& cases,
                 std::string (*run)(Device&, const Case&, std::string& title)) {
  std::vector<std::string> titles;
  titles.reserve(cases.size());
  for (const Case& c : cases) titles.push_back(c.describe());
  run_cases(device, std::move(titles), [&](Device& lane, size_t index, std::string& title) {
    return run(lane, cases[index], title);
  });
}

// Waits for an operation, which must report a fault exactly once if `faulty`, and else none.
std::string status_errors(Device& device, const char* operation, fastattn_status status,
                          bool faulty);

// An operation's status once it has run.
inline fastattn_status finished(fastattn_stream stream, fastattn_status status) {
  return status == FASTATTN_SUCCESS ? fastattn_stream_synchronize(stream) : status;
}

// Each case in each of the types.
template <class Case>
std::vector<Case> in_every_type(const std::vector<Case>& cases) {
  std::vector<Case> result;
  for (Case c : cases) {
    for (const fastattn_dtype dtype : kComputeTypes) {
      c.dtype = dtype;
      result.push_back(c);
    }
  }
  return result;
}

// Each case in one type, taking turns, for lists that are long enough to cover them all.
template <class Case>
std::vector<Case> in_alternate_types(std::vector<Case> cases) {
  // An odd period does not fall into step with the loops that make the cases.
  constexpr std::array kTurns{kHalf, kBfloat, kHalf, kBfloat, kFloat};
  for (size_t i = 0; i < cases.size(); ++i) cases[i].dtype = kTurns.at(i % kTurns.size());
  return cases;
}

// One case for each seed that the environment asks for.
template <class Case>
std::vector<Case> random_cases(Case (*draw)(uint64_t seed)) {
  const int64_t first = setting("FASTATTN_TEST_SEED", 1000);
  std::vector<Case> cases(setting("FASTATTN_TEST_CASES", 200));
  for (size_t i = 0; i < cases.size(); ++i) cases[i] = draw(first + i);
  return cases;
}

}  // namespace fastattn::test
