// Attention's entries for calls whose tensors must be copied before a tuned kernel takes them.
#pragma once

#include <type_traits>

#include "attention/problem.h"
#include "shared/repacking.h"

namespace fastattn::attention {

template <class Problem>
Problem with_copies(Problem p, cuda::Copies& copies) {
  constexpr bool kBackward = std::is_same_v<Problem, BackwardProblem>;
  const auto shape = [&](const SequenceAxis& axis, int32_t heads) {
    return cuda::RowsShape{p.dtype, axis.ragged ? 1 : p.batch, axis.extent, heads, p.head_dim};
  };
  const cuda::RowsShape queries = shape(p.queries, p.heads), keys = shape(p.keys, p.kv_heads);
  const int32_t padded = cuda::padded_features(p.head_dim, p.dtype);
  // A cache is too large to copy for the few pages that a call reads.
  const bool paged = p.pages.page_size > 0;
  if (paged && padded != p.head_dim) return p;
  p.head_dim = padded;
  copies.replace(p.q, queries, false);
  copies.replace(p.out, queries, !kBackward);
  if (paged) return p;
  copies.replace(p.k, keys, false);
  copies.replace(p.v, keys, false);
  if constexpr (kBackward) {
    copies.replace(p.dout, queries, false);
    copies.replace(p.dq, queries, true);
    copies.replace(p.dk, keys, true);
    copies.replace(p.dv, keys, true);
  }
  return p;
}

// For the table that kTable() returns.
template <class Problem, KernelTable<Problem> (&kTable)(), Capabilities kNeeds>
constexpr Kernel<Problem> repacked() {
  return Repacking<Problem, kTable, with_copies<Problem>, kNeeds>::kernel();
}

}  // namespace fastattn::attention
