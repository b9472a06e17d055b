// A case's input values. Whatever lies past a length or outside every sequence is NaN.
#pragma once

#include "attention/case.h"

namespace fastattn::test::attention {

struct Inputs {
  Values q, k, v, dout;
  Values key_mask, bias;  // empty if absent
  Values kept;            // the dropout mask, in the case's score_shape(); empty without dropout
  Values mask, alibi, sinks, dlse;  // empty if absent
  Values block_mask;                // likewise
};

Inputs make_inputs(const Case& c);

// Sets to NaN what no sequence's tokens cover, in a tensor shaped like out or like lse.
void poison_unused_queries(const Case& c, Values& values);
void poison_unused_lse(const Case& c, Values& lse);

OwnedPlan create_plan(fastattn_context context, const Case& c);

// The result of fastattn_attention_dropout_mask.
Values dropout_mask(Device& device, const Shape& shape, double p, const fastattn_rng& rng);

}  // namespace fastattn::test::attention
