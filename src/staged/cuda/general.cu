// The products for any type, stride and head size.
#include "cuda/runtime/launch.cuh"
#include "shared/general_product.cuh"
#include "staged/cuda/batch.h"
#include "staged/kernels.h"

namespace fastattn::staged {
namespace {

constexpr int kTile = kGeneralProductTile;

// c = scale * a . b^T for the block's rows of c.
__device__ __noinline__ void multiply(StridedMatrix c, StridedMatrix a, StridedMatrix b,
                                      int first_row, int rows, int columns, int depth,
                                      float scale) {
  for (int first = 0; first < columns; first += kTile) {
    general_product_tile(a.from(first_row, 0), b.from(first, 0), rows - first_row, columns - first,
                         depth, [&](int row, int column, float sum) {
                           set_element(c, first_row + row, first + column, scale * sum);
                         });
  }
}

__global__ void __launch_bounds__(kGeneralProductThreads)
    product_kernel(const __grid_constant__ ProductParams params) {
  Work work;
  if (!find_work(params.schedule, blockIdx.x, work)) return;
  const Sequence& sequence = work.sequence;
  const Product& product = params.product;
  const auto tokens = [&](const Rows& rows, int start) {
    return StridedMatrix{rows.data, params.dtype, rows.offset(sequence.batch, start, work.head),
                         rows.token_stride, rows.feature_stride};
  };
  const auto [offset, stride] = params.locate(work);
  const StridedMatrix scores{product.scores.data, params.dtype, offset, stride,
                             product.scores.key_stride};
  const StridedMatrix queries = tokens(product.queries, sequence.q_start);
  const StridedMatrix keys = tokens(product.keys, sequence.k_start);
  const int first = work.tile * kTile, features = params.head_dim;
  if (product.output == Axis::kScores) {
    multiply(scores, queries, keys, first, sequence.q_length, sequence.k_length, features,
             params.scale);
  } else if (product.output == Axis::kQueries) {
    multiply(queries, scores, keys.transposed(), first, sequence.q_length, features,
             sequence.k_length, params.scale);
  } else {
    multiply(keys, scores.transposed(), queries.transposed(), first, sequence.k_length, features,
             sequence.q_length, params.scale);
  }
}

}  // namespace

uint64_t general_workspace(const Problem& problem) {
  return batch_workspace(problem, {kTile, kTile});
}

void products_general(const Problem& problem, const Launch& launch) {
  const auto launches = prepare_products(problem, {kTile, kTile}, launch);
  for (int index = 0; index < problem.product_count; ++index) {
    cuda::launch_kernel<product_kernel>({launches[index].schedule.tickets, kGeneralProductThreads},
                                        launch.stream, launches[index]);
  }
}

}  // namespace fastattn::staged
