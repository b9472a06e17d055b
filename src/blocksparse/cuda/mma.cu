// The tensor-core products that read the blocks of a layout.
#include "blocksparse/cuda/group.cuh"
#include "blocksparse/cuda/scores.h"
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

// Scores in shared memory. A warp brings 16 queries' from their blocks.
class BlockTile {
 public:
  // A lane takes 8 keys in each half of the tile, for every fourth query.
  __device__ __forceinline__ void load_async(const ScoreWindow& source) {
    const Group& group = source.group;
    const int row = 16 * cuda::warp_index();
    const int own_row = lane_index() / 8, own_column = lane_index() % 8 * 8;
    const int query = group.query(source.query + row) + own_row;
    int64_t offsets[2][2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int key = group.key(source.key + 64 * half + own_column);
      offsets[0][half] = group.locate(query, key);
      offsets[1][half] = group.locate(query + 8, key);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int half = i / 4, inner = i % 4 * 4;
      const int64_t offset = offsets[inner / 8][half];
      cuda::copy_async<16>(tile_.address(row, 64 * half, Tile::offset(inner + own_row, own_column)),
                           static_cast<uint16_t*>(group.p.scores.data) + offset +
                               inner % 8 * group.p.scores.row_stride,
                           offset >= 0);
    }
  }
  [[nodiscard]] __device__ __forceinline__ cuda::Block rows_block(const ScoreWindow& /*source*/,
                                                                  int row, int column) const {
    return cuda::load_left<cuda::Sum::kAlongRows>(tile_, row, column);
  }
  [[nodiscard]] __device__ __forceinline__ cuda::Block columns_block(const ScoreWindow& /*source*/,
                                                                     int column, int row) const {
    return cuda::load_left<cuda::Sum::kDownRows>(tile_, column, row);
  }

 private:
  using Tile = cuda::Tile<uint16_t, kProductQueries, kProductKeys>;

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
__global__ void __launch_bounds__(kProductThreads, TokensProduct<Job, kOutput>::kResident)
    product_kernel(const __grid_constant__ ProductParams params) {
  Work work;
  if (find_work(params.schedule, blockIdx.x, work))
    TokensProduct<Job, kOutput>::run(Job(params, work, kOutput == Axis::kKeys));
}

template <class Job, Axis kOutput>
void launch_product(const ProductProblem& problem, const Launch& launch) {
  const ProductParams params = product_params(
      problem, kOutput == Axis::kKeys ? kProductKeys : kProductQueries, launch.parallelism);
  cuda::launch_kernel<product_kernel<Job, kOutput>>(
      {params.schedule.tickets, kProductThreads,
       sizeof(typename TokensProduct<Job, kOutput>::Shared)},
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
  if (problem.output == Axis::kScores) return launch_scores(problem, launch);
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    cuda::with_16_bit_type(problem.scores.dtype, [&]<class S>(S) {
      if (problem.output == Axis::kKeys)
        return launch_product<BlockJob<T, S>, Axis::kKeys>(problem, launch);
      launch_product<BlockJob<T, S>, Axis::kQueries>(problem, launch);
    });
  });
}

}  // namespace fastattn::blocksparse
