// The queries' statistics, computed in the main kernel from tiles in shared memory.
#pragma once

#include "cuda/mma.cuh"
#include "kernels/attention/score_gradient.cuh"

namespace fastattn::attention {

// A warp completes the 16 entries from `row`, whose lse is still the caller's.
template <class T, class Tile>
__device__ __forceinline__ void complete_statistics(QueryStatistics<Tile::kRows>& statistics,
                                                    const Tile& out, const Tile& dout, int row) {
  // Delta is the diagonal of dO.Ot, which the tensor cores give in the fewest instructions.
  Fragment<16> products[1] = {};
  cuda::multiply_add<T, cuda::Sum::kAlongRows>(
      products, [&](int, int at) { return cuda::load_left<cuda::Sum::kAlongRows>(dout, row, at); },
      out, row);
  if (lane_row() / 2 != lane_column() / 2) return;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = row + lane_row() + 8 * half;
    const float* pair = &products[0].x[6 * half];
    statistics.delta[query] = lane_row() % 2 == 0 ? pair[0] : pair[1];
    statistics.lse[query] = base_2_lse(statistics.lse[query], cuda::kDtype<T>, 0);
  }
}

}  // namespace fastattn::attention
