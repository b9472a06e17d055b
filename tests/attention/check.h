// Runs cases forward and backward against the oracle.
#pragma once

#include <memory>
#include <vector>

#include "attention/call.h"
#include "support/cases.h"

namespace fastattn::test::attention {

using Cases = std::vector<Case>;

struct Reference {
  Inputs inputs;
  Outputs<Expected> expected;
};

// Computed once for all the backends of the current test.
std::shared_ptr<const Reference> reference_for(const Case& c);

// Runs forward and backward, and expects the kernels that `backend` has for the case. Appends their
// names to `title`, and returns what is wrong.
std::string run_passes(const Call& call, const Case& c, const Reference& reference,
                       fastattn_backend backend, std::string& title);

// Checks the results, the choice of kernels, the status (a fault where the case has one), and that
// nothing else was written. Each failing case is reported in a few lines.
void check(Device& device, const Cases& cases);

inline Cases in_every_type(const Cases& cases) { return test::in_every_type(cases); }

}  // namespace fastattn::test::attention
