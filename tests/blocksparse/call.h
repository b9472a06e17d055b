// A case's tensors and separate operations on one device, and their check against the oracle.
#pragma once

#include <functional>

#include "blocksparse/oracle.h"

namespace fastattn::test::blocksparse {

using Cases = std::vector<Case>;

struct Call {
  struct Step {
    const char* name;
    fastattn_backend backend;  // whose kernel should run it
    std::string kernel;
    Tensor workspace;
    std::function<fastattn_status()> run;
  };

  Call(Device& on, const Case& c, const Reference& reference);

  // Writes the inputs and bit mask of a case with this call's layout and shapes.
  void load(const Reference& reference) const;
  // Every step, up to the first that is refused.
  [[nodiscard]] fastattn_status run() const;
  [[nodiscard]] std::string kernels() const;
  // A line for each output that is wrong, and one for stray writes.
  [[nodiscard]] std::string errors(const Reference& reference) const;
  [[nodiscard]] std::string stray_writes() const;

  Device& device;
  OwnedPlan plan;
  Tensor queries, keys, w, x, probabilities, dy, mask;
  Tensor nt_out, nn_out, tn_out, y, dx, prefixed;
  fastattn_blocksparse_nt_args nt{};
  fastattn_blocksparse_nn_args nn{};
  fastattn_blocksparse_tn_args tn{};
  fastattn_blocksparse_softmax_forward_args softmax_forward{};
  fastattn_blocksparse_softmax_backward_args softmax_backward{};
  fastattn_blocksparse_prefix_mask_args prefix_mask{};
  std::vector<Step> steps;

 private:
  void allocate(const Case& c, const Blocks& blocks);
  void describe(const Case& c);
};

// Checks all six operations: results, kernels, status, and that nothing else was written.
void check(Device& device, const Cases& cases);

}  // namespace fastattn::test::blocksparse
