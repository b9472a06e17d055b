// The statistics of a self-contained backward kernel. When a block first
// comes to a tile of queries, its producer also brings O and the caller's lse. The spare warps make
// the statistics from those, and keep them in GradientBuffers for the sequence's other keys.
#pragma once

#include "attention/cuda/common/score_gradient.cuh"
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/chunk.cuh"

namespace fastattn::attention {

template <class T, int kQueries>
class SpareStatistics {
 public:
  static constexpr int kWarps = 3;
  // It travels with a step's queries.
  struct alignas(8) Order {
    uint32_t index;  // of the first query, in GradientBuffers
    int rows;        // 0 if the statistics came complete, and negative to end the warps
  };

  __device__ __forceinline__ void initialize() {
    for (int stage = 0; stage < 2; ++stage) {
      lse_[stage].initialize(kWarps);
      delta_[stage].initialize(kWarps);
    }
  }

  __device__ __forceinline__ Order& order(uint32_t step) { return orders_[step % 2]; }

  // By each spare warp, once the step's data has arrived. False at the end.
  template <class Tile>
  __device__ __forceinline__ bool complete(const GradientBuffers& buffers,
                                           QueryStatistics<kQueries>& statistics, const Tile& out,
                                           const Tile& dout, uint32_t step, int warp) {
    const int rows = cuda::uniform(min(order(step).rows, kQueries));
    if (rows < 0) return false;
#pragma unroll 1
    for (int row = 32 * warp + lane_index(); rows > 0 && row < kQueries; row += 32 * kWarps) {
      if (row < rows) {
        const float lse = base_2_lse(statistics.lse[row], cuda::kDtype<T>, 0);
        buffers.lse[order(step).index + row] = statistics.lse[row] = lse;
      } else {
        statistics.delta[row] = 0;
      }
    }
    arrive(lse_[step % 2]);
#pragma unroll 1
    for (int first = 16 * warp; first < rows; first += 16 * kWarps) {
      // Two lanes share a row.
      const int row = first + lane_index() % 16;
      const uint32_t inner = Tile::offset(row, lane_index() / 16 * 32);
      float delta = 0;
#pragma unroll
      for (int column = 0; column < 32; column += 8) {
        delta = cuda::add_dot<T>(delta, cuda::load_shared_16(out.address(0, column, inner)),
                                 cuda::load_shared_16(dout.address(0, column, inner)));
      }
      delta += __shfl_xor_sync(cuda::kAllLanes, delta, 16);
      if (lane_index() < 16 && row < rows)
        buffers.delta[order(step).index + row] = statistics.delta[row] = delta;
    }
    arrive(delta_[step % 2]);
    return true;
  }

  // The consumers need the lse first.
  __device__ __forceinline__ void wait_for_lse(uint32_t step) { lse_[step % 2].wait(step / 2 % 2); }
  __device__ __forceinline__ void wait_for_delta(uint32_t step) {
    delta_[step % 2].wait(step / 2 % 2);
  }

 private:
  static __device__ __forceinline__ void arrive(cuda::Barrier& barrier) {
    __syncwarp();
    if (lane_index() == 0) barrier.arrive();
  }

  cuda::Barrier lse_[2], delta_[2];
  Order orders_[2];
};

}  // namespace fastattn::attention
