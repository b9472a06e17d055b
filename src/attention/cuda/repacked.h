// Attention's entries for calls whose tensors must be copied before a tuned kernel takes them.
#pragma once

#include <type_traits>

#include "attention/problem.h"
#include "shared/repacking.h"

namespace fastattn::attention {

template <class Problem>
Problem with_copies(Problem p, cuda::Copies& copies) {
  constexpr bool kBackward = std::is_same_v<Problem, BackwardProblem>;
  const auto shape = [&](const SequenceAxis& axis, int32_t heads, int32_t width) {
    return cuda::RowsShape{p.dtype, axis.ragged ? 1 : p.batch, axis.extent, heads, width};
  };
  const cuda::RowsShape queries = shape(p.queries, p.heads, p.head_dim),
                        outputs = shape(p.queries, p.heads, p.value_dim),
                        keys = shape(p.keys, p.kv_heads, p.head_dim),
                        values = shape(p.keys, p.kv_heads, p.value_dim);
  // A cache is too large to copy for the few pages that a call reads.
  const bool paged = p.pages.page_size > 0;
  if (paged && needs_padding(p)) return p;
  p.head_dim = cuda::padded_features(p.head_dim, p.dtype);
  p.value_dim = cuda::padded_features(p.value_dim, p.dtype);
  copies.replace(p.q, queries, false);
  copies.replace(p.out, outputs, !kBackward);
  if (paged) return p;
  copies.replace(p.k, keys, false);
  copies.replace(p.v, values, false);
  if constexpr (kBackward) {
    copies.replace(p.dout, outputs, false);
    copies.replace(p.dq, queries, true);
    copies.replace(p.dk, keys, true);
    copies.replace(p.dv, values, true);
  }
  return p;
}

// For the table that kTable() returns.
template <class Problem, KernelTable<Problem> (&kTable)(), Capabilities kNeeds>
constexpr Kernel<Problem> repacked() {
  return Repacking<Problem, kTable, with_copies<Problem>, kNeeds>::kernel();
}

}  // namespace fastattn::attention
