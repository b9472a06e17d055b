#include "kernels/attention/launch/eligibility.h"

#include <algorithm>
#include <initializer_list>

#include "cuda/tensor_map.h"

namespace fastattn::attention {
namespace {

constexpr int kSmallestDim = 64;
constexpr const char* kMisaligned = "a row is not contiguous and aligned to 16 bytes";
constexpr const char* kUnmappable = "a stride or the page size does not suit TMA";

bool all_aligned(std::initializer_list<Rows> tensors) {
  return std::ranges::all_of(tensors, has_aligned_rows);
}

bool is_mappable(const ForwardProblem& problem, const Rows& rows, const SequenceAxis& axis,
                 int heads) {
  if (&axis == &problem.keys && problem.pages.entries != nullptr) {
    return problem.pages.page_size % 8 == 0 &&
           cuda::is_tma_stride(rows.batch_stride, problem.pages.page_count) &&
           cuda::is_tma_stride(rows.token_stride, problem.pages.page_size) &&
           cuda::is_tma_stride(rows.head_stride, heads);
  }
  return cuda::is_tma_stride(rows.batch_stride, axis.ragged ? 1 : problem.batch) &&
         cuda::is_tma_stride(rows.token_stride, axis.extent) &&
         cuda::is_tma_stride(rows.head_stride, heads);
}

}  // namespace

const char* decline_plan(const ForwardProblem& problem, int dim) {
  if (problem.dtype == FASTATTN_DTYPE_FLOAT32) return "the type is not 16 bits wide";
  if (problem.head_dim % 8 != 0) return "the head size is not a multiple of 8";
  if (problem.head_dim > dim || (dim > kSmallestDim && problem.head_dim <= dim / 2)) {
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
  if (tma && !(is_mappable(p, p.q, p.queries, p.heads) && is_mappable(p, p.k, p.keys, p.kv_heads) &&
               is_mappable(p, p.v, p.keys, p.kv_heads))) {
    return kUnmappable;
  }
  return nullptr;
}

const char* decline_tensors(const BackwardProblem& p, bool tma) {
  if (const char* reason = decline_tensors(static_cast<const ForwardProblem&>(p), tma)) {
    return reason;
  }
  if (!all_aligned({p.dout, p.dq, p.dk, p.dv})) return kMisaligned;
  return tma && !is_mappable(p, p.dout, p.queries, p.heads) ? kUnmappable : nullptr;
}

}  // namespace fastattn::attention
