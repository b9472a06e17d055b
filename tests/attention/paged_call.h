// A case of attention with its keys scattered over the pages of a cache, and its call.
//
// Pages are shuffled. Whatever lies past a length or in an unused page is NaN, and a table entry
// that holds no key which a query sees is never the right page.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "attention/check.h"

namespace fastattn::test::attention {

// Replaces a sequence's length, or the entry of its table for one key.
struct Damage {
  int sequence;
  std::optional<int> key;
  int value;
};

struct PagedCase {
  // Without masks, bias or dropout. `backward` says only whether there is an lse, and `pooled` is
  // ignored.
  Case plain;
  int page_size = 16;
  int shared_pages = 0;  // so many first pages, where full, are those of sequence 0
  int max_pages = 0;     // 0: as many as the longest sequence needs
  int pages = 0;         // 0: one more than are used
  std::vector<Damage> damage;
  // Whether one is given. That of the tuned kernels is slow to poison and read, so few cases do.
  bool workspace = false;

  [[nodiscard]] std::string describe() const;
};

using PagedCases = std::vector<PagedCase>;

struct PagedReference {
  Shape cache_shape, table_shape;
  Values q, k_cache, v_cache, page_table, lengths_k, alibi, sinks;
  Expected out, lse;
  bool faulty;
};

// Computed once for all the backends of the current test.
std::shared_ptr<const PagedReference> reference_for(const PagedCase& c);

struct PagedCall {
  PagedCall(Device& on, const PagedCase& paged);

  // Writes the inputs of a case with this call's shapes, and makes the outputs stale.
  void load(const PagedCase& c) const;
  [[nodiscard]] fastattn_status run() const;
  [[nodiscard]] std::string kernel() const;
  // One line for each output that is wrong, and for stray writes.
  [[nodiscard]] std::string errors(const PagedCase& c) const;
  [[nodiscard]] std::string stray_writes() const;

  Device& device;
  OwnedPlan plan;
  Tensor q, k_cache, v_cache, out, lse, page_table, lengths_k, table_q, alibi, sinks, workspace;
  fastattn_attention_paged_args args{};
};

// Checks the results, the choice of kernel, the status, and that nothing else was written.
void check_paged(Device& device, const PagedCases& cases);

}  // namespace fastattn::test::attention
