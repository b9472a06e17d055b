#include "blocksparse/kernels.h"
#include "cuda/runtime/launch.cuh"

namespace fastattn::blocksparse {
namespace {

constexpr int kThreads = 256;

// A thread takes one of a head's places: every place in the layout, and then the unused blocks.
__host__ __device__ int64_t places(const PrefixProblem& p) {
  return int64_t{p.layout.rows} * p.layout.columns + p.blocks - p.fewest_blocks;
}
__host__ __device__ int64_t items(const PrefixProblem& p) { return places(p) * p.heads; }

__global__ void __launch_bounds__(kThreads) prefix_kernel(const __grid_constant__ PrefixProblem p) {
  const BlockLayout& layout = p.layout;
  for (int64_t item = cuda::grid_thread(); item < items(p); item += cuda::grid_threads()) {
    const auto head = static_cast<int>(item / places(p));
    const int64_t place = item % places(p), beyond = place - int64_t{layout.rows} * layout.columns;
    const bool used = beyond < 0;
    const auto row = static_cast<int>(used ? place / layout.columns : 0),
               column = static_cast<int>(used ? place % layout.columns : 0);
    const auto z =
        used ? layout.find(head, row, column) : static_cast<int>(p.fewest_blocks + beyond);
    if (z < (used ? 0 : layout.first_block(head, layout.rows))) continue;
    for (int i = 0; i < layout.size(); ++i) {
      for (int j = 0; j < layout.size(); j += 8) {
        uint32_t bits =
            used ? p.allowed((row << layout.shift) + i, (column << layout.shift) + j) : 0;
        if (used && p.mask.data != nullptr) bits &= p.mask.byte(layout.shift, head, z, i, j / 8);
        p.out.byte(layout.shift, head, z, i, j / 8) = bits;
      }
    }
  }
}

}  // namespace

void prefix_mask_gpu(const PrefixProblem& problem, const Launch& launch) {
  cuda::launch_kernel<prefix_kernel>(cuda::strided_grid(items(problem), kThreads), launch.stream,
                                     problem);
}

}  // namespace fastattn::blocksparse
