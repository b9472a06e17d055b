// The recurrences and their gradients in float64, and the rule that results are judged by.
#pragma once

#include "wkv/case.h"

namespace fastattn::test::wkv {

struct Reference {
  ByName<Values> values;  // the inputs, and the exact outputs
  // For each output, the elements that are sums. Any other is a zero, a NaN or a copy, and exact.
  ByName<std::vector<bool>> summed;
  bool faulty = false;
};

Reference solve(const Case& c, ByName<Values> inputs);
inline Reference make_reference(const Case& c) { return solve(c, draw_inputs(c)); }

// The most that the root mean square of a tensor's errors may be, relative to that of its values.
double tolerance(const Case& c);

// One element's error may be this many tolerances of the tensor's root mean square, or of half the
// largest magnitude in its row if that is more.
inline constexpr double kWorstFactor = 12;

struct Verdict {
  double error;         // the relative root mean square
  double worst;         // the largest error of an element, as a share of what it is allowed
  std::string failure;  // a line, or empty
};

// Every output is judged in the plan's type, whatever it is stored as.
Verdict judge(const Case& c, const Reference& reference, Name name, const Values& got);

}  // namespace fastattn::test::wkv
