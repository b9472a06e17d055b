// A case's tensors and argument structs on one device, and their check against the oracle.
#pragma once

#include <fastattn/softmax.h>

#include "softmax/oracle.h"

namespace fastattn::test::softmax {

using Cases = std::vector<Case>;

struct Call {
  Call(Device& on, const Case& c);

  // Writes the inputs, offsets and rng words of a case with this call's shapes.
  void load(const Case& c, const Reference& reference) const;
  [[nodiscard]] fastattn_status run_forward() const;
  [[nodiscard]] fastattn_status run_backward() const;
  // A line for each output that is wrong, and one for stray writes.
  [[nodiscard]] std::string errors(const Reference& reference) const;
  [[nodiscard]] std::string stray_writes() const;

  Device& device;
  OwnedPlan plan;
  Tensor x, p, y, m, mask, bias;
  Tensor probabilities, dout, dx, stored;
  Tensor offsets_q, offsets_k, rng_words, forward_workspace, backward_workspace;
  fastattn_softmax_forward_args forward{};
  fastattn_softmax_backward_args backward{};
};

OwnedPlan create_plan(fastattn_context context, fastattn_dtype dtype, bool causal = false);

// M for one row of `count` entries.
Values dropout_mask(Device& device, int64_t count, double p, const fastattn_rng& rng);

// Checks forward and backward: results, kernels, status, and that nothing else was written.
void check(Device& device, const Cases& cases);

}  // namespace fastattn::test::softmax
