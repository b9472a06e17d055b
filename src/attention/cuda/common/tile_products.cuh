// Products of 64 queries with 64 keys for any head size, in the passes that need no pipeline.
#pragma once

#include "attention/cuda/common/scores.cuh"
#include "cuda/ptx/mma.cuh"

namespace fastattn::attention {

inline constexpr int kProductSide = 64, kProductThreads = 128;

struct Factors {
  const Rows &by_query, &by_key;
  int width;
};

template <class T, int kCount>
using ProductTiles = cuda::Tile<T, kProductSide, 64>[kCount][2];

// By the whole block, for the tile from `query` and site.column. Each warp gets its site's rows.
template <class T, int kCount>
__device__ __forceinline__ void multiply_tiles(const ForwardProblem& p, const Site& site, int query,
                                               const Factors (&factors)[kCount],
                                               ProductTiles<T, kCount>& tiles,
                                               Fragment<kProductSide> (&products)[kCount][1]) {
  static_assert(kCount <= 2);
#pragma unroll 1
  for (int feature = 0; feature < max(factors[0].width, factors[kCount - 1].width); feature += 64) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int rest = factors[i].width - feature;
      cuda::load_tile_async<kProductThreads>(
          tiles[i][0],
          query_rows<T>(p, factors[i].by_query, site.sequence, site.head, query, feature)
              .with_columns(rest));
      cuda::load_tile_async<kProductThreads>(
          tiles[i][1], key_rows<T>(p, factors[i].by_key, site.sequence, site.head / p.group,
                                   site.column, feature)
                           .with_columns(rest));
    }
    cuda::finish_copies();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const auto left = [&](int, int at) {
        return cuda::load_left<cuda::Sum::kAlongRows>(tiles[i][0], site.row - query, at);
      };
      cuda::multiply_add<cuda::Sum::kAlongRows>(products[i], left, tiles[i][1]);
    }
    __syncthreads();
  }
}

}  // namespace fastattn::attention
