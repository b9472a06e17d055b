// Padded products whose sequences and heads form one strided batch.
#include <optional>

#include "cuda/runtime/blas.h"
#include "staged/kernels.h"

namespace fastattn::staged {
namespace {

// The one stride that steps through all heads of all sequences, if there is one.
std::optional<int64_t> batch_stride(const Problem& problem, int64_t sequence, int64_t head) {
  if (problem.heads == 1) return sequence;
  if (problem.batch.count == 1 || sequence == head * problem.heads) return head;
  return std::nullopt;
}

std::optional<cuda::BlasProduct> as_blas(const Problem& problem, const Product& product) {
  const auto& [output, s, q, k] = product;
  const auto s_stride = batch_stride(problem, s.batch_stride, s.head_stride);
  const auto q_stride = batch_stride(problem, q.batch_stride, q.head_stride);
  const auto k_stride = batch_stride(problem, k.batch_stride, k.head_stride);
  if (problem.batch.queries.ragged || !s_stride || !q_stride || !k_stride) return std::nullopt;

  const cuda::BlasMatrix scores{s.data, problem.dtype, s.query_stride, s.key_stride, *s_stride};
  const cuda::BlasMatrix queries{q.data, problem.dtype, q.token_stride, q.feature_stride,
                                 *q_stride};
  const cuda::BlasMatrix keys{k.data, problem.dtype, k.token_stride, k.feature_stride, *k_stride};
  const int64_t sq = problem.batch.queries.extent, sk = problem.batch.keys.extent;
  const int64_t dim = problem.head_dim, batch = int64_t{problem.batch.count} * problem.heads;
  if (output == Axis::kScores)
    return {{scores, queries, keys.transposed(), sq, sk, dim, batch, problem.scale}};
  if (output == Axis::kQueries) return {{queries, scores, keys, sq, dim, sk, batch, problem.scale}};
  return {{keys, scores.transposed(), queries, sk, dim, sq, batch, problem.scale}};
}

}  // namespace

const char* decline_cublas(const Problem& problem) {
  for (const Product& product : problem.products()) {
    const auto blas = as_blas(problem, product);
    if (!blas) return "sequences and heads do not form one strided batch";
    if (const char* reason = cuda::decline_blas(*blas)) return reason;
  }
  return nullptr;
}

void products_cublas(const Problem& problem, const Launch& launch) {
  for (const Product& product : problem.products()) {
    cuda::run_blas(as_blas(problem, product).value(), launch.stream);
  }
}

}  // namespace fastattn::staged
