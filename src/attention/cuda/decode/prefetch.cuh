// What a decoding kernel brings to L2 at its start. Memory would otherwise idle for microseconds,
// while the warps fetch their code and find their work.
#pragma once

#include "attention/cuda/common/paged_rows.cuh"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/grid.cuh"

namespace fastattn::attention {

// The lengths, a page's number and its keys are three loads in a row. This starts the second with
// the first, as far as the grid has a thread for every eight entries.
__device__ __forceinline__ void prefetch_tables(const ForwardProblem& p) {
  const PageTable& pages = p.pages;
  const uint32_t each = static_cast<uint32_t>(p.keys.extent) / pages.page_size / 8 + 1;
  const auto own = static_cast<uint32_t>(cuda::grid_thread());
  if (own / each < static_cast<uint32_t>(p.batch))
    cuda::prefetch_to_l2(pages.entries + own / each * pages.batch_stride +
                         own % each * 8 * pages.entry_stride);
}

// Likewise for the first query of each head of a padded batch.
__device__ __forceinline__ void prefetch_queries(const ForwardProblem& p) {
  const auto own = static_cast<uint32_t>(cuda::grid_thread());
  const auto batch = static_cast<int>(own / 4 / p.heads),
             head = static_cast<int>(own / 4 % p.heads), column = static_cast<int>(own % 4 * 64);
  if (batch < p.batch && column < p.head_dim)
    cuda::prefetch_to_l2(p.q.row<uint16_t>(batch, 0, head) + column);
}

inline constexpr int kMostPrefetches = 2;
#if __CUDA_ARCH__ >= 900
inline constexpr bool kHasLargeCache = true;
#else
inline constexpr bool kHasLargeCache = false;
#endif

// A warp takes 32 keys and values `count` times, from where `part` of `parts` would lie if all
// lengths were equal. They are spread over it in runs of 16: while a warp passed through one long
// run, it would ask memory for nothing. A small L2 would lose them before they are read.
template <class Stored>
__device__ __forceinline__ void prefetch_keys(const ForwardProblem& p, int part, int parts,
                                              int count, int kv_head) {
  if (!kHasLargeCache || p.band.left != Band::kUnbounded || p.batch == 0) return;
  const int lane = cuda::lane_index();
  const float stride =
      static_cast<float>(p.batch) * cuda::fast_reciprocal(static_cast<float>(2 * count * parts));
  CacheRow places[kMostPrefetches];
#pragma unroll
  for (int i = 0; i < kMostPrefetches; ++i) {
    const int run = 2 * (count * part + i) + lane / 16;
    const float at = static_cast<float>(run) * stride;
    const int batch = min(static_cast<int>(at), p.batch - 1);
    const int length =
        p.keys.table != nullptr ? min(p.keys.entry(batch), p.keys.extent) : p.keys.extent;
    const auto key =
        static_cast<int>((at - static_cast<float>(batch)) * static_cast<float>(length));
    places[i] = look_up_row(p.pages, batch, {0, i < count ? length : 0}, (key & -16) + lane % 16);
  }
#pragma unroll
  for (const CacheRow& place : places) {
    const auto [page, row] = checked(p.pages, place);
    if (row < 0) continue;
    const Stored *key = p.k.row<Stored>(page, row, kv_head),
                 *value = p.v.row<Stored>(page, row, kv_head);
#pragma unroll 1
    for (int column = 0; column < p.head_dim; column += 128 / sizeof(Stored)) {
      cuda::prefetch_to_l2(key + column);
      if (column < p.value_dim) cuda::prefetch_to_l2(value + column);
    }
  }
}

}  // namespace fastattn::attention
