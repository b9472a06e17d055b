// Fused attention over a layout. To attention's oracle, the layout and its bit mask are a bias.
#pragma once

#include "attention/check.h"
#include "blocksparse/pattern.h"

namespace fastattn::test::blocksparse {

struct FusedCase {
  Pattern pattern;
  attention::Case dense;  // padded, without lengths, window, softcap, key mask or bias

  [[nodiscard]] std::string describe() const;
};

using FusedCases = std::vector<FusedCase>;

struct FusedReference : attention::Reference {
  Blocks blocks;
};

// Computed once for all the backends of the current test. Its inputs have no bias.
std::shared_ptr<const FusedReference> reference_for(const FusedCase& c);

// Gives a case and its inputs a bias that is 0 where a score is present and visible, else -inf.
void add_bias(const Blocks& blocks, attention::Case& c, attention::Inputs& inputs);

// The base keeps the tensors, and its own plan and arguments go unused.
struct FusedCall : attention::Call {
  FusedCall(Device& on, const FusedCase& c, const Blocks& blocks, const attention::Inputs& inputs);

  fastattn_status run_forward(fastattn_stream stream = nullptr) const override;
  fastattn_status run_backward(fastattn_stream stream = nullptr) const override;
  [[nodiscard]] std::string forward_kernel() const override;
  [[nodiscard]] std::string backward_kernel() const override;
  [[nodiscard]] std::string stray_writes() const override;

  // Both passes.
  [[nodiscard]] fastattn_status run() const;
  [[nodiscard]] std::string kernels() const;

  OwnedPlan sparse_plan;
  Tensor mask;
  fastattn_blocksparse_attention_forward_args sparse_forward{};
  fastattn_blocksparse_attention_backward_args sparse_backward{};
};

// Appends the kernels' names to `title`, and returns what is wrong.
std::string run_fused(Device& device, const FusedCase& c, std::string& title);

inline void check_fused(Device& device, const FusedCases& cases) {
  check_cases(device, cases, run_fused);
}

}  // namespace fastattn::test::blocksparse
