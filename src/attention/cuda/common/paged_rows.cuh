// Finding keys in a paged cache.
#pragma once

#include "attention/problem.h"
#include "cuda/ptx/tile.cuh"

namespace fastattn::attention {

struct CacheRow {
  static constexpr int32_t kUnseen = -1, kBadPage = -2;
  int32_t page, row;  // a row of kUnseen or kBadPage is not to be read
};

// `seen` is seen_keys(). The table is read only for those.
__device__ __forceinline__ CacheRow find_cache_row(const PageTable& pages, int batch, Range seen,
                                                   int key) {
  if (key < seen.begin || key >= seen.end) return {0, CacheRow::kUnseen};
  const auto index = static_cast<int>(static_cast<uint32_t>(key) / pages.page_size);
  const int32_t page = pages.entry(batch, index);
  return {page, pages.exists(page) ? key - index * pages.page_size : CacheRow::kBadPage};
}

// The most keys of a tile that always lie in one page.
__host__ __device__ inline int paged_run(const PageTable& pages, int tile) {
  return std::min(pages.page_size & -pages.page_size, tile);
}

// As cuda::load_tile_async(), for the keys from `first`.
template <int kThreads, class Shared>
__device__ __forceinline__ void load_paged_tile(Shared& tile, const ForwardProblem& p,
                                                const Rows& rows, const Sequence& sequence,
                                                int head, int first) {
  const Range seen = p.seen_keys(sequence);
  const auto column = static_cast<int>(threadIdx.x % 8 * 8);
#pragma unroll 2
  for (auto row = static_cast<int>(threadIdx.x / 8); row < Shared::kRows; row += kThreads / 8) {
    const CacheRow place = find_cache_row(p.pages, sequence.batch, seen, first + row);
    const uint16_t* from = rows.row<uint16_t>(place.page, place.row, head) + column;
#pragma unroll
    for (int c = 0; c < Shared::kColumns; c += 64)
      cuda::copy_async<16>(tile.address(0, c, Shared::offset(row, column)), from + c,
                           place.row >= 0 && column + c < p.head_dim);
  }
}

}  // namespace fastattn::attention
