// The tensor-core products over dense scores, padded or ragged, and the kernel that writes keys.
#include "cuda/runtime/launch.cuh"
#include "shared/key_tile.cuh"
#include "shared/products.cuh"
#include "shared/skewed_tile.cuh"
#include "staged/cuda/score_matrix.cuh"
#include "staged/kernels.h"

namespace fastattn::staged {
namespace {

constexpr TileSizes kTiles{kOwnedQueries, kProductKeys};

// As SkewedTile, for rows of whole, aligned chunks.
template <class T>
class AlignedTile {
 public:
  static __device__ __forceinline__ bool takes(const cuda::GlobalTile<T>& matrix) {
    return (reinterpret_cast<uintptr_t>(matrix.data) / 2 | matrix.stride | matrix.columns) % 8 == 0;
  }
  __device__ __forceinline__ void load_async(const cuda::GlobalTile<T>& source) {
    cuda::load_tile_async<kProductThreads>(tile_, source);
  }
  [[nodiscard]] __device__ __forceinline__ cuda::Block columns_block(
      const cuda::GlobalTile<T>& /*source*/, int column, int row) const {
    return cuda::load_left<cuda::Sum::kDownRows>(tile_, column, row);
  }

 private:
  cuda::Tile<T, kProductQueries, kProductKeys> tile_;
};

template <class T, class Scores>
class KeyJob {
 public:
  using Token = T;
  using Score = T;
  using ScoreTile = Scores;

  __device__ __forceinline__ KeyJob(const ProductParams& params, const Work& work,
                                    const cuda::GlobalTile<T>& matrix)
      : streamed(work.sequence.q_length), features(params.head_dim), scale(params.scale) {
    const Sequence& sequence = work.sequence;
    const Product& product = params.product;
    const int key = work.tile * kProductKeys;
    scores_ = matrix.from(0, key);
    queries_ = {product.queries.row<T>(sequence.batch, sequence.q_start, work.head),
                product.queries.token_stride, scores_.rows, features};
    keys_ = {product.keys.row<T>(sequence.batch, sequence.k_start + key, work.head),
             product.keys.token_stride, scores_.columns, features};
  }

  [[nodiscard]] __device__ __forceinline__ auto scores(int query, int key) const {
    return scores_.from(query, key);
  }
  [[nodiscard]] __device__ __forceinline__ auto tokens(Axis axis, int position, int feature) const {
    return (axis == Axis::kKeys ? keys_ : queries_).from(position, feature);
  }
  __device__ __forceinline__ void load(TokenTile<T>& tile, Axis axis, int position,
                                       int feature) const {
    cuda::load_tile_async<kProductThreads>(tile, tokens(axis, position, feature));
  }

  int streamed, features;
  float scale;

 private:
  using Tile = cuda::GlobalTile<T>;
  Tile scores_, queries_, keys_;
};

template <class T, class Scores = SkewedTile<T>>
using KeysProduct = TokensProduct<KeyJob<T, Scores>, Axis::kKeys>;

template <class T>
__global__ void __launch_bounds__(kProductThreads, KeysProduct<T>::kResident)
    key_tile_kernel(const __grid_constant__ ProductParams params) {
  cuda::wait_for_previous_kernel();
  Work work;
  if (!find_work(params.schedule, blockIdx.x, work)) return;
  const cuda::GlobalTile<T> matrix = matrix_of<T>(params, work);
  if (AlignedTile<T>::takes(matrix))
    return KeysProduct<T, AlignedTile<T>>::run({params, work, matrix});
  KeysProduct<T>::run({params, work, matrix});
}

void launch_key_tiles(const ProductParams& params, bool overlaps, void* stream) {
  cuda::with_16_bit_type(params.dtype, [&]<class T>(T) {
    constexpr int kBytes = sizeof(typename KeysProduct<T>::Shared);
    static_assert(kBytes <= kPortableSharedBytes &&
                  kBytes >= sizeof(typename KeysProduct<T, AlignedTile<T>>::Shared));
    cuda::launch_kernel<key_tile_kernel<T>>(
        {params.schedule.tickets, kProductThreads, kBytes, overlaps}, stream, params);
  });
}

}  // namespace

const char* decline_mma(const Problem& problem) {
  if (problem.dtype == FASTATTN_DTYPE_FLOAT32) return "the type is not 16 bits wide";
  if (problem.head_dim % 8 != 0) return "the head size is not a multiple of 8";
  const bool one_key = problem.batch.keys.extent == 1 && !problem.batch.keys.ragged;
  for (const Product& product : problem.products()) {
    if (!has_aligned_rows(product.queries) || !has_aligned_rows(product.keys)) {
      return "a row is not contiguous and aligned to 16 bytes";
    }
    if (product.scores.key_stride != 1 && !one_key) return "the scores are not contiguous";
  }
  return nullptr;
}

uint64_t mma_workspace(const Problem& problem) { return batch_workspace(problem, kTiles); }

void products_mma(const Problem& problem, const Launch& launch) {
  const auto launches = prepare_products(problem, kTiles, launch);
  const int64_t count = problem.batch.count;
  const bool few_keys = problem.batch.keys.total_rows(problem.batch.count) <= 64 * count;
  for (int index = 0; index < problem.product_count; ++index) {
    const bool overlaps = launch.overlaps && problem.batch.queries.ragged && index == 0;
    if (launches[index].product.output == Axis::kKeys) {
      launch_key_tiles(launches[index], overlaps, launch.stream);
    } else {
      launch_query_tiles(launches[index], few_keys, overlaps, launch.stream);
    }
  }
}

}  // namespace fastattn::staged
