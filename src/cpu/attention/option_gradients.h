// Backward's optional outputs. Each is a pass of its own, whose sums are in double precision and in
// an order that does not depend on the threads. A faulty sequence adds nothing.
#pragma once

#include "cpu/attention/row_norms.h"

namespace fastattn::attention {

void write_dbias(const BackwardProblem& problem, const cpu::Batch& batch, const RowNorms& norms,
                 int threads);
void write_dsinks(const BackwardProblem& problem, const cpu::Batch& batch, const RowNorms& norms,
                  int threads);

}  // namespace fastattn::attention
