// Runs seeded cases across the operations that take a stream.
#pragma once

#include <functional>

#include "calls/catalogue.h"
#include "calls/compare.h"
#include "support/cases.h"

namespace fastattn::test::calls {

Entries device_entries();

// Gives its verdict on one call, and names the kernels as soon as it knows them. It may change the
// call first, so that a failure describes what ran.
using Judge =
    std::function<Verdict(Device& lane, Call& call, Random& random, std::string& kernels)>;

struct Sweep {
  Entries entries = device_entries();
  int rounds = 1;  // cases for each entry, unless FASTATTN_TEST_CASES gives the count of all
  bool (*suits)(const Call&) = nullptr;  // other calls are drawn again
  bool serial = false;                   // one case at a time
};

// A seed chooses both the entry and the call, so FASTATTN_TEST_SEED repeats a case. With
// FASTATTN_TEST_CASES it prints a line for each operation. Returns the count of cases.
int64_t run_sweep(Device& device, const Sweep& sweep, const Judge& judge);

}  // namespace fastattn::test::calls
