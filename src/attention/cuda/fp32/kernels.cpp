#include "attention/cuda/fp32/kernels.h"

#include <algorithm>
#include <initializer_list>

#include "attention/cuda/decode/decode.h"

namespace fastattn::attention::fp32 {
namespace {

constexpr int kSmallestDim = 64;

const char* decline_rows(std::initializer_list<Rows> tensors) {
  const auto is_aligned = [](const Rows& rows) {
    return rows.feature_stride == 1 && reinterpret_cast<uintptr_t>(rows.data) % 16 == 0 &&
           (rows.batch_stride | rows.token_stride | rows.head_stride) % 4 == 0;
  };
  return std::ranges::all_of(tensors, is_aligned)
             ? nullptr
             : "a row is not contiguous and aligned to 16 bytes";
}

Kernel<ForwardProblem> forward_for(const ForwardProblem& problem) {
  if (problem.widest_dim() <= 64) return kernel<Forward<64>>("");
  return problem.widest_dim() <= 128 ? kernel<Forward<128>>("") : kernel<Forward<256>>("");
}

}  // namespace

const char* decline_plan(const ForwardProblem& problem, int dim) {
  if (problem.dtype != FASTATTN_DTYPE_FLOAT32) return "the type is not float32";
  if (problem.head_dim % 4 != 0 || problem.value_dim % 4 != 0)
    return "the head size is not a multiple of 4";
  if (problem.widest_dim() > dim || (dim > kSmallestDim && problem.widest_dim() <= dim / 2))
    return "the kernel is for another head size";
  return nullptr;
}

const char* decline_tensors(const ForwardProblem& p) {
  if (p.batch == 0 || p.heads == 0 || p.queries.max_length == 0 || p.keys.max_length == 0 ||
      (p.pages.entries != nullptr && p.pages.page_count == 0)) {
    return "the batch is empty";
  }
  return decline_rows({p.q, p.k, p.v, p.out});
}

const char* decline_tensors(const BackwardProblem& p) {
  const char* reason = fp32::decline_tensors(static_cast<const ForwardProblem&>(p));
  return reason != nullptr ? reason : decline_rows({p.dout, p.dq, p.dk, p.dv});
}

const char* Paged::decline(const ForwardProblem& problem) {
  return forward_for(problem).decline(problem);
}

uint64_t Paged::workspace_size(const ForwardProblem& problem) {
  return forward_for(problem).workspace_for(problem);
}

void Paged::launch(const ForwardProblem& problem, const Launch& launch) {
  forward_for(problem).launch(problem, launch);
  report_bad_pages(problem, launch);
}

}  // namespace fastattn::attention::fp32
