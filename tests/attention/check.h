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

enum class Kernels : uint8_t {
  kOfBackend,
  kAnyTuned,  // on a tuned backend, any kernel but the general one
  kGathered,  // as kOfBackend, but Hopper has none for wide heads
};

// Runs forward and backward, and expects the kernels that `backend` has for the case. Appends their
// names to `title`, and returns what is wrong.
std::string run_passes(const Call& call, const Case& c, const Reference& reference,
                       fastattn_backend backend, std::string& title,
                       Kernels kernels = Kernels::kOfBackend);

// Checks the results, the choice of kernels, the status (a fault where the case has one), and that
// nothing else was written. Each failing case is reported in a few lines.
// Runs backward again, and names the gradients whose bits differ from those last read.
std::string repeat_errors(const Call& call, int repeats);

// For scores so large that rounding decides the weights, whatever they are. It overwrites some of v
// and dout, and checks that each row's weights sum to 1, and that backward has forward's.
std::string weight_errors(const Call& call, const Case& c, Inputs inputs);

void check(Device& device, const Cases& cases);
// With Kernels::kAnyTuned. A deterministic case must also repeat its bits.
void check_tuned(Device& device, const Cases& cases);

inline Cases in_every_type(const Cases& cases) { return test::in_every_type(cases); }

}  // namespace fastattn::test::attention
