#include <algorithm>
#include <bit>
#include <initializer_list>

#include "attention/cuda/kernels.h"
#include "cuda/runtime/tensor_map.h"

namespace fastattn::attention {
namespace {

constexpr int kSmallestDim = 64;
constexpr const char* kMisaligned = "a row is not contiguous and aligned to 16 bytes";
constexpr const char* kUnmappable = "the tokens' stride or the page size does not suit TMA";

bool all_aligned(std::initializer_list<Rows> tensors) {
  return std::ranges::all_of(tensors, has_aligned_rows);
}

bool has_aligned_bytes(const Rows& rows, int32_t width) {
  return (rows.batch_stride | rows.token_stride | rows.head_stride | width) % 16 == 0;
}

bool all_mappable(std::initializer_list<Rows> tensors, int32_t tokens) {
  return std::ranges::all_of(
      tensors, [&](const Rows& rows) { return cuda::is_tma_stride(rows.token_stride, tokens); });
}

}  // namespace

bool are_keys_mappable(const ForwardProblem& p) {
  const bool paged = p.pages.entries != nullptr;
  const int32_t tokens = paged ? p.pages.page_size : p.keys.extent;
  return !p.float8_cache && (!paged || tokens % 8 == 0) && all_mappable({p.k, p.v}, tokens);
}

const char* decline_plan(const ForwardProblem& problem, int dim, int value_dim) {
  if (!is_16_bit_float(problem.dtype)) return "the type is not 16 bits wide";
  if ((problem.head_dim | problem.value_dim) % 8 != 0)
    return "the head size is not a multiple of 8";
  const int below = dim > kSmallestDim ? std::min<int>(std::bit_floor(dim - 1U), kNarrowDim) : 0;
  if (problem.widest_dim() > dim || problem.widest_dim() <= below ||
      problem.value_dim > value_dim) {
    return "the kernel is for another head size";
  }
  return nullptr;
}

const char* decline_tensors(const ForwardProblem& p, Tma tma) {
  if (p.batch == 0 || p.heads == 0 || p.queries.max_length == 0 || p.keys.max_length == 0 ||
      (p.pages.entries != nullptr && p.pages.page_count == 0)) {
    return "the batch is empty";
  }
  if (!all_aligned({p.q, p.k, p.v, p.out})) return kMisaligned;
  if (p.float8_cache &&
      !(has_aligned_bytes(p.k, p.head_dim) && has_aligned_bytes(p.v, p.value_dim)))
    return kMisaligned;
  if (tma != Tma::kNothing && !all_mappable({p.q, p.out}, p.queries.extent)) return kUnmappable;
  return tma == Tma::kAll && !are_keys_mappable(p) ? kUnmappable : nullptr;
}

const char* decline_tensors(const BackwardProblem& p, Tma tma) {
  if (const char* reason = decline_tensors(static_cast<const ForwardProblem&>(p), tma)) {
    return reason;
  }
  if (!all_aligned({p.dout, p.dq, p.dk, p.dv})) return kMisaligned;
  const bool mappable =
      all_mappable({p.dout, p.dq}, p.queries.extent) && all_mappable({p.dk, p.dv}, p.keys.extent);
  return tma != Tma::kNothing && !mappable ? kUnmappable : nullptr;
}

}  // namespace fastattn::attention
