// Judges one outcome of a call by another.
#pragma once

#include "calls/placed.h"

namespace fastattn::test::calls {

struct Verdict {
  std::string errors;  // a line for each tensor or step that is wrong
  double share = 0;    // the worst element's error, as a share of what it is allowed
};

// The statuses are equal, inputs and the gaps between elements are as they were, integers are
// equal, and floating elements agree within their tensor's Tolerance.
Verdict compare(const Call& call, const Outcome& got, const Outcome& want);

}  // namespace fastattn::test::calls
