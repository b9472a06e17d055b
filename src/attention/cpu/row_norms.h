// Backward's first pass: the RowNorm of every query. A large row's scores are computed once more.
#pragma once

#include <vector>

#include "attention/problem.h"
#include "attention/row_norm.h"
#include "cpu/batch.h"

namespace fastattn::attention {

class RowNorms {
 public:
  RowNorms(const BackwardProblem& problem, const cpu::Batch& batch, int threads);

  // The sequence's, by query.
  [[nodiscard]] const RowNorm* of(const Sequence& sequence, int head) const {
    return &norms_[first(sequence, head)];
  }

 private:
  [[nodiscard]] int64_t first(const Sequence& sequence, int head) const {
    return head * rows_ + sequence.batch * batch_rows_ + sequence.q_start;
  }

  int64_t rows_, batch_rows_;
  std::vector<RowNorm> norms_;  // [head][row]
};

}  // namespace fastattn::attention
