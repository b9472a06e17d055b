// A case's inputs and expected outputs, in the shapes of its tensors.
#pragma once

#include "support/accuracy.h"
#include "transducer/oracle.h"

namespace fastattn::test::transducer {

struct Reference {
  Inputs inputs;                // padding holds NaN, or labels that are no class
  Values logits, dout, stored;  // backward's dout and mask do not depend on forward
  Expected out, mask, costs, dlogits, df, dg, dweight, dbias;
  bool faulty = false;
};

Reference make_reference(const Case& c);

}  // namespace fastattn::test::transducer
