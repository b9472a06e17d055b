// Attention and its gradients by the plain formula, one query at a time.
#pragma once

#include "attention/inputs.h"
#include "support/accuracy.h"

namespace fastattn::test::attention {

template <class T>
struct Outputs {
  T out, lse, dq, dk, dv;
  T dbias, dsinks;  // empty unless the case asks for them
};

// Rounds every intermediate to `dtype`, except that those of lse are never coarser than float32,
// which is its type. If `terms` is given, it receives the magnitudes summed for each element.
Outputs<Values> evaluate(const Case& c, const Inputs& inputs, fastattn_dtype dtype,
                         Outputs<Values>* terms = nullptr);

// The float64 results, with what the accuracy rule allows each element.
Outputs<Expected> expect(const Case& c, const Inputs& inputs);

}  // namespace fastattn::test::attention
