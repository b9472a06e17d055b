// A case's tensors and operations on one device, and their check against the oracle.
#pragma once

#include <fastattn/staged.h>

#include <functional>

#include "staged/oracle.h"

namespace fastattn::test::staged {

using Cases = std::vector<Case>;

struct Call {
  struct Step {
    const char* name;
    std::string kernel;
    Tensor workspace;
    std::function<fastattn_status()> run;
  };

  Call(Device& on, const Case& c);

  // Writes the inputs and offsets of a case with this call's shapes.
  void load(const Case& c, const Reference& reference) const;
  // A line for each output that is wrong, and one for stray writes.
  [[nodiscard]] std::string errors(const Reference& reference) const;
  [[nodiscard]] std::string stray_writes() const;

  Device& device;
  OwnedPlan plan;
  Tensor q, k, v, dout, weights, offsets_q, offsets_k;
  Tensor scores, dq, dk, out, dweights, dv;
  fastattn_staged_scores_forward_args scores_forward{};
  fastattn_staged_scores_backward_args scores_backward{};
  fastattn_staged_values_forward_args values_forward{};
  fastattn_staged_values_backward_args values_backward{};
  std::vector<Step> steps;  // together they write every output once

 private:
  void allocate(const Case& c);
};

OwnedPlan create_plan(fastattn_context context, fastattn_dtype dtype, int head_dim);

// Checks all six products: results, kernels, status, and that nothing else was written.
void check(Device& device, const Cases& cases);

}  // namespace fastattn::test::staged
