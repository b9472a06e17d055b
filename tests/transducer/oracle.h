// The transducer's plain formulas, on the nodes of the sound utterances in packed order.
#pragma once

#include "transducer/case.h"

namespace fastattn::test::transducer {

struct Inputs {
  Values f, g, weight, bias, labels, dcosts;  // in their tensors' shapes
  Values kept, dh, logits;                    // a row for each node; no `kept` without dropout
};

// Sums, and the magnitudes of the terms that went into each.
struct Sums {
  Values value, terms;

  explicit Sums(int64_t count = 0) : value(count), terms(count) {}
};

struct Results {
  Sums h, dz;  // a row for each node, as is the mask
  Values mask;
  Sums costs, df, dg, dweight, dbias;
};

// Rounds h, z, dz and dh to `dtype`, and unless that is float64 the lattice to float32.
Results evaluate(const Case& c, const Inputs& inputs, fastattn_dtype dtype);

// weight . h + bias for each row of h.
Values project(const Case& c, const Values& h, const Inputs& inputs, int64_t nodes);

struct Projected {
  Values dh, dweight, dbias;
};
Projected project_backward(const Case& c, const Values& dz, const Values& h, const Values& weight);

}  // namespace fastattn::test::transducer
