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

bool all_mappable(std::initializer_list<Rows> tensors, int32_t tokens) {
  return std::ranges::all_of(
      tensors, [&](const Rows& rows) { return cuda::is_tma_stride(rows.token_stride, tokens); });
}

bool are_keys_mappable(const ForwardProblem& p) {
  const bool paged = p.pages.entries != nullptr;
  const int32_t tokens = paged ? p.pages.page_size : p.keys.extent;
  return (!paged || tokens % 8 == 0) && all_mappable({p.k, p.v}, tokens);
}

}  // namespace

const char* decline_plan(const ForwardProblem& problem, int dim) {
  if (!is_16_bit_float(problem.dtype)) return "the type is not 16 bits wide";
  if (problem.head_dim % 8 != 0) return "the head size is not a multiple of 8";
  if (problem.head_dim > dim ||
      (dim > kSmallestDim && problem.head_dim <= static_cast<int>(std::bit_floor(dim - 1U)))) {
    return "the kernel is for another head size";
  }
  return nullptr;
}

const char* decline_tensors(const ForwardProblem& p, bool tma) {
  if (p.batch == 0 || p.heads == 0 || p.queries.max_length == 0 || p.keys.max_length == 0 ||
      (p.pages.entries != nullptr && p.pages.page_count == 0)) {
    return "the batch is empty";
  }
  if (!all_aligned({p.q, p.k, p.v, p.out})) return kMisaligned;
  if (tma && !(all_mappable({p.q, p.out}, p.queries.extent) && are_keys_mappable(p)))
    return kUnmappable;
  return nullptr;
}

const char* decline_tensors(const BackwardProblem& p, bool tma) {
  if (const char* reason = decline_tensors(static_cast<const ForwardProblem&>(p), tma)) {
    return reason;
  }
  if (!all_aligned({p.dout, p.dq, p.dk, p.dv})) return kMisaligned;
  const bool mappable =
      all_mappable({p.dout, p.dq}, p.queries.extent) && all_mappable({p.dk, p.dv}, p.keys.extent);
  return tma && !mappable ? kUnmappable : nullptr;
}

}  // namespace fastattn::attention
