#include "blocksparse/cuda/unused_blocks.h"
#include "cuda/ptx/numeric.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::blocksparse {
namespace {

constexpr int kThreads = 256;

struct Params {
  Extents extents;
  Blocks output;
  int64_t candidates;  // blocks from fewest_blocks on, of all heads
};

__global__ void __launch_bounds__(kThreads) clear_kernel(const __grid_constant__ Params params) {
  const auto& [extents, output, candidates] = params;
  const BlockLayout& layout = extents.layout;
  const int each = extents.blocks - extents.fewest_blocks;
  for (int64_t index = blockIdx.x; index < candidates; index += gridDim.x) {
    const auto z = static_cast<int>(extents.fewest_blocks + index % each);
    const auto head = static_cast<int>(index / each % extents.heads),
               batch = static_cast<int>(index / each / extents.heads);
    if (z < layout.first_block(head, layout.rows)) continue;
    for (auto i = static_cast<int>(threadIdx.x); i < layout.size() << layout.shift; i += kThreads) {
      cuda::store_float(output.data, output.dtype,
                        output.offset(batch, head, z, i >> layout.shift) +
                            (i & (layout.size() - 1)) * output.column_stride,
                        0);
    }
  }
}

}  // namespace

void clear_unused_blocks(const Extents& extents, const Blocks& output, void* stream) {
  const int64_t candidates =
      int64_t{extents.batch} * extents.heads * (extents.blocks - extents.fewest_blocks);
  cuda::launch_kernel<clear_kernel>(cuda::strided_grid(candidates * kThreads, kThreads), stream,
                                    Params{extents, output, candidates});
}

}  // namespace fastattn::blocksparse
