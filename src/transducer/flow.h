// Posteriors as a flow through the lattice: 1 enters at the first node, and each node divides what
// reaches it between its two ways out. Whatever the rounding of the sums over paths, the
// alignments' probabilities then add up to 1.
#pragma once

#include <cmath>

#include "core/portable.h"

namespace fastattn::transducer {

struct Outflow {
  double blank, emit;
};

// `by_blank` and `by_label` are the log-probabilities of going on to the end in each way. Both are
// -inf only at a node that nothing reaches.
FASTATTN_PORTABLE Outflow divide_flow(double inflow, double by_blank, double by_label) {
  if (inflow == 0) return {0, 0};
  const double odds = std::exp(-std::abs(by_blank - by_label));
  const double more = inflow / (1 + odds), less = more * odds;
  return by_blank > by_label ? Outflow{more, less} : Outflow{less, more};
}

}  // namespace fastattn::transducer
