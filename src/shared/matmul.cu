#include "cuda/runtime/launch.cuh"
#include "shared/general_product.cuh"
#include "shared/matmul.h"

namespace fastattn {
namespace {

constexpr int64_t kTile = kGeneralProductTile;

__global__ void __launch_bounds__(kGeneralProductThreads)
    matmul_kernel(const __grid_constant__ cuda::BlasProduct p) {
  const int64_t across = ceil_div(p.columns, kTile), down = ceil_div(p.rows, kTile);
  const int64_t column = blockIdx.x % across * kTile, row = blockIdx.x / across % down * kTile;
  const auto own = [batch = blockIdx.x / across / down](const cuda::BlasMatrix& m) {
    return StridedMatrix{m.data, m.dtype, batch * m.batch_stride, m.row_stride, m.column_stride};
  };
  const StridedMatrix c = own(p.c).from(row, column);
  general_product_tile(
      own(p.a).from(row, 0), own(p.b).transposed().from(column, 0), static_cast<int>(p.rows - row),
      static_cast<int>(p.columns - column), static_cast<int>(p.depth),
      [&](int i, int j, float sum) {
        set_element(c, i, j, p.alpha * sum + (p.beta != 0 ? p.beta * element(c, i, j) : 0.0F));
      });
}

}  // namespace

void matmul(const cuda::BlasProduct& product, bool allow_blas, void* stream, Workspace workspace) {
  if (allow_blas && cuda::decline_blas(product, true) == nullptr)
    return cuda::run_blas(product, stream, workspace);
  const int64_t tiles = ceil_div(product.rows, kTile) * ceil_div(product.columns, kTile);
  cuda::launch_kernel<matmul_kernel>({product.batch * tiles, kGeneralProductThreads}, stream,
                                     product);
}

}  // namespace fastattn
