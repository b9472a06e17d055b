// A call's sequences, and the rows of its outputs that no sequence computes.
#pragma once

#include <vector>

#include "kernels/attention/problem.h"

namespace fastattn::attention {

// Rows of a token axis that are padding, lie outside every sequence, or belong to a faulty one.
struct Gap {
  int32_t batch, start, rows;
  bool faulty;
};

struct Batch {
  std::vector<Sequence> sequences;  // those with a token and no fault, most scores first
  std::vector<Gap> query_gaps, key_gaps;
  Fault fault;  // the first
};

// Reads the offsets or lengths, once.
Batch place_batch(const ForwardProblem& problem);

struct Output {
  Rows rows;
  fastattn_dtype dtype;
  int heads, features;
  float blank;  // the value of a gap without a fault
};

void fill_gaps(const Output& output, const std::vector<Gap>& gaps, int threads);

// Throws the batch's fault, if it has one.
void report_fault(const Batch& batch);

}  // namespace fastattn::attention
