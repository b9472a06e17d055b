// The products for any types, strides and head size.
#include "blocksparse/cuda/group.cuh"
#include "blocksparse/cuda/unused_blocks.h"
#include "blocksparse/kernels.h"
#include "cuda/runtime/launch.cuh"
#include "shared/general_product.cuh"

namespace fastattn::blocksparse {
namespace {

constexpr int kTile = kGeneralProductTile;

// One of the three tensors, by a Group's positions: [query][key], [query][feature] or
// [key][feature], or the transpose of that.
struct Gathered {
  const Group& group;
  Axis tensor;
  bool transposed;
  int first_row;
  int row_stride = transposed ? 0 : 1, column_stride = 1 - row_stride;  // only their order

  [[nodiscard]] __device__ void* data() const {
    const ProductProblem& p = group.p;
    return tensor == Axis::kScores ? p.scores.data
           : tensor == Axis::kKeys ? p.keys.data
                                   : p.queries.data;
  }
  [[nodiscard]] __device__ fastattn_dtype dtype() const {
    return tensor == Axis::kScores ? group.p.scores.dtype : group.p.dtype;
  }
  // -1 for an element that does not exist.
  [[nodiscard]] __device__ __noinline__ int64_t offset(int row, int column) const {
    const int outer = transposed ? column : first_row + row,
              inner = transposed ? first_row + row : column;
    if (tensor == Axis::kScores) return group.locate(group.query(outer), group.key(inner));
    const bool keys = tensor == Axis::kKeys;
    const Rows& rows = keys ? group.p.keys : group.p.queries;
    const int token = keys ? group.key(outer) : group.query(outer);
    if (token >= (keys ? group.key_count() : group.query_count())) return -1;
    return rows.offset(group.batch, token, group.head) + inner * rows.feature_stride;
  }
};

__device__ float element(const Gathered& matrix, int row, int column) {
  const int64_t offset = matrix.offset(row, column);
  return offset < 0 ? 0.0F : cuda::load_float(matrix.data(), matrix.dtype(), offset);
}

__global__ void __launch_bounds__(kGeneralProductThreads)
    product_kernel(const __grid_constant__ ProductParams params) {
  Work work;
  if (!find_work(params.schedule, blockIdx.x, work)) return;
  const Axis output = params.problem.output;
  const bool scores = output == Axis::kScores, keys = output == Axis::kKeys;
  const Group group(params, work, keys);
  const int features = params.problem.head_dim, columns = scores ? group.streamed : features;
  const Gathered a{group, scores ? Axis::kQueries : Axis::kScores, keys, 0},
      c{group, output, false, 0};
  for (int first = 0; first < columns; first += kTile) {
    const Gathered b{group, keys ? Axis::kQueries : Axis::kKeys, !scores, first};
    general_product_tile(a, b, kTile, columns - first, scores ? features : group.streamed,
                         [&](int row, int column, float sum) {
                           const int64_t offset = c.offset(row, first + column);
                           if (offset >= 0) cuda::store_float(c.data(), c.dtype(), offset, sum);
                         });
  }
}

}  // namespace

void product_general(const ProductProblem& problem, const Launch& launch) {
  if (problem.output == Axis::kScores) clear_unused_blocks(problem, problem.scores, launch.stream);
  const ProductParams params = product_params(problem, kTile, launch.parallelism);
  cuda::launch_kernel<product_kernel>({params.schedule.tickets, kGeneralProductThreads},
                                      launch.stream, params);
}

}  // namespace fastattn::blocksparse
