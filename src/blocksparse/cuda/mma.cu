// The tensor-core products over the blocks of a layout.
#include "blocksparse/cuda/group.cuh"
#include "blocksparse/cuda/unused_blocks.h"
#include "blocksparse/kernels.h"
#include "cuda/runtime/launch.cuh"
#include "shared/products.cuh"

namespace fastattn::blocksparse {
namespace {

using cuda::lane_index;

// A step's scores, from these positions of a group.
struct ScoreWindow {
  const Group& group;
  int query, key;
};

// Scores in shared memory. A warp moves 16 queries' between there and their blocks.
class BlockTile {
 public:
  __device__ __forceinline__ void load_async(const ScoreWindow& source) {
    for_each_chunk(source, 16 * cuda::warp_index(),
                   [](uint32_t address, const uint16_t* chunk, bool present) {
                     cuda::copy_async<16>(address, chunk, present);
                   });
  }
  [[nodiscard]] __device__ __forceinline__ cuda::Block rows_block(const ScoreWindow& /*source*/,
                                                                  int row, int column) const {
    return cuda::load_left<cuda::Sum::kAlongRows>(tile_, row, column);
  }
  [[nodiscard]] __device__ __forceinline__ cuda::Block columns_block(const ScoreWindow& /*source*/,
                                                                     int column, int row) const {
    return cuda::load_left<cuda::Sum::kDownRows>(tile_, column, row);
  }

  __device__ __forceinline__ void put(const ScoreWindow& destination, int row, int column,
                                      const cuda::Fragment<64>& values) {
    const Group& group = destination.group;
    const Blocks& scores = group.p.scores;
    if (scores.dtype != FASTATTN_DTYPE_FLOAT32) {
      const bool half = scores.dtype == FASTATTN_DTYPE_FLOAT16;
      return cuda::store_fragment(
          tile_, row, column,
          half ? cuda::pack<cuda::Half>(values).bits() : cuda::pack<cuda::Bfloat>(values).bits());
    }
    // Four lanes' floats fill a sector, so they need no staging.
    const int query = group.query(destination.query + row) + cuda::lane_row();
#pragma unroll
    for (int i = 0; i < 32; i += 2) {
      const int64_t offset = group.locate(
          query + 8 * cuda::half_of(i),
          group.key(destination.key + column + cuda::column_of(i)) + cuda::lane_column());
      if (offset >= 0)
        *reinterpret_cast<float2*>(static_cast<float*>(scores.data) + offset) = {values.x[i],
                                                                                 values.x[i + 1]};
    }
  }
  __device__ __forceinline__ void store(const ScoreWindow& destination, int row) const {
    if (destination.group.p.scores.dtype == FASTATTN_DTYPE_FLOAT32) return;
    __syncwarp();
    for_each_chunk(destination, row, [](uint32_t address, uint16_t* chunk, bool present) {
      if (present)
        cuda::store_global(reinterpret_cast<uint4*>(chunk), cuda::load_shared_16(address));
    });
    __syncwarp();
  }

 private:
  using Tile = cuda::Tile<uint16_t, kProductQueries, kProductKeys>;

  // A lane takes 8 keys in each half of the tile, for every fourth query.
  template <class Body>
  __device__ __forceinline__ void for_each_chunk(const ScoreWindow& window, int row,
                                                 const Body& body) const {
    const Group& group = window.group;
    const int own_row = lane_index() / 8, own_column = lane_index() % 8 * 8;
    const int query = group.query(window.query + row) + own_row;
    int64_t offsets[2][2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int key = group.key(window.key + 64 * half + own_column);
      offsets[0][half] = group.locate(query, key);
      offsets[1][half] = group.locate(query + 8, key);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int half = i / 4, inner = i % 4 * 4;
      const int64_t offset = offsets[inner / 8][half];
      body(tile_.address(row, 64 * half, Tile::offset(inner + own_row, own_column)),
           static_cast<uint16_t*>(group.p.scores.data) + offset +
               inner % 8 * group.p.scores.row_stride,
           offset >= 0);
    }
  }

  Tile tile_;
};

template <class T, class S>
class BlockJob : public Group {
 public:
  using Token = T;
  using Score = S;
  using ScoreTile = BlockTile;
  using Group::Group;

  static constexpr float scale = 1;
  int features = p.head_dim;

  [[nodiscard]] __device__ __forceinline__ ScoreWindow scores(int first_query,
                                                              int first_key) const {
    return {*this, first_query, first_key};
  }
  [[nodiscard]] __device__ __forceinline__ auto tokens(Axis axis, int position, int feature) const {
    return all(axis).from(token(axis, position), feature);
  }
  __device__ __forceinline__ void load(TokenTile<T>& tile, Axis axis, int position,
                                       int feature) const {
    cuda::gather_tile_async<kProductThreads>(tile, all(axis).from(0, feature), [&](int offset) {
      return token(axis, position + offset);
    });
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int token(Axis axis, int position) const {
    return axis == Axis::kKeys ? key(position) : query(position);
  }
  [[nodiscard]] __device__ __forceinline__ cuda::GlobalTile<T> all(Axis axis) const {
    const Rows& rows = axis == Axis::kKeys ? p.keys : p.queries;
    return {rows.row<T>(batch, 0, head), rows.token_stride,
            axis == Axis::kKeys ? key_count() : query_count(), features};
  }
};

template <class Job, Axis kOutput>
__global__ void __launch_bounds__(kProductThreads, ProductKernel<Job, kOutput>::kResident)
    product_kernel(const __grid_constant__ ProductParams params) {
  Work work;
  if (find_work(params.schedule, blockIdx.x, work))
    ProductKernel<Job, kOutput>::run(Job(params, work, kOutput == Axis::kKeys));
}

template <class Job, Axis kOutput>
void launch_product(const ProductProblem& problem, const Launch& launch) {
  const ProductParams params = product_params(
      problem, kOutput == Axis::kKeys ? kProductKeys : kProductQueries, launch.parallelism);
  cuda::launch_kernel<product_kernel<Job, kOutput>>(
      {params.schedule.tickets, kProductThreads,
       ProductKernel<Job, kOutput>::shared_bytes(problem.head_dim)},
      launch.stream, params);
}

}  // namespace

const char* decline_mma(const ProductProblem& p) {
  const Blocks& scores = p.scores;
  if (!is_16_bit_float(p.dtype) || (!is_16_bit_float(scores.dtype) && p.output != Axis::kScores))
    return "an input is not 16 bits wide";
  if (p.head_dim == 0 || p.head_dim % 8 != 0) return "the head size is not a multiple of 8";
  const bool aligned = has_aligned_rows(p.queries) && has_aligned_rows(p.keys) && scores.aligned();
  return aligned ? nullptr : "a row is not contiguous and aligned to 16 bytes";
}

void product_mma(const ProductProblem& problem, const Launch& launch) {
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    if (problem.output == Axis::kScores) {
      clear_unused_blocks(problem, problem.scores, launch.stream);
      return launch_product<BlockJob<T, T>, Axis::kScores>(problem, launch);
    }
    cuda::with_16_bit_type(problem.scores.dtype, [&]<class S>(S) {
      if (problem.output == Axis::kKeys)
        return launch_product<BlockJob<T, S>, Axis::kKeys>(problem, launch);
      launch_product<BlockJob<T, S>, Axis::kQueries>(problem, launch);
    });
  });
}

}  // namespace fastattn::blocksparse
