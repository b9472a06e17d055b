// A paged case's tensors and arguments on one device, and the check of its results.
#pragma once

#include <string>

#include "attention/check.h"
#include "attention/paged_case.h"

namespace fastattn::test::attention {

struct PagedReference : PagedInputs {
  Expected out, lse;
  bool faulty;
};

// Computed once for all the backends of the current test.
std::shared_ptr<const PagedReference> reference_for(const PagedCase& c);

struct PagedCall {
  PagedCall(Device& on, const PagedCase& paged);
  PagedCall(Device& on, const PagedCase& paged, const PagedInputs& inputs);

  // Writes the inputs of a case with this call's shapes, and makes the outputs stale.
  void load(const PagedCase& c) const;
  void load(const PagedCase& c, const PagedInputs& inputs) const;
  [[nodiscard]] fastattn_status run() const;
  [[nodiscard]] std::string kernel() const;
  // One line for each output that is wrong, and for stray writes.
  [[nodiscard]] std::string errors(const PagedCase& c) const;
  [[nodiscard]] std::string stray_writes() const;

  Device& device;
  OwnedPlan plan;
  Tensor q, k_cache, v_cache, out, lse, page_table, lengths_k, table_q, alibi, sinks, workspace;
  Tensor k_scale, v_scale, mask;
  fastattn_attention_paged_args args{};

 private:
  void allocate_caches(const PagedCase& c, const PagedInputs& inputs);
};

// Checks the results, the choice of kernel, the status, and that nothing else was written.
void check_paged(Device& device, const PagedCases& cases);

}  // namespace fastattn::test::attention
