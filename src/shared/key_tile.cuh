// Keys in shared memory, which a block of eight warps streams past 16 queries in each.
#pragma once

#include <cstdint>

#include "cuda/ptx/mma.cuh"

namespace fastattn {

inline constexpr int kOwnerThreads = 256, kOwnedQueries = 128;

// The block starts to copy row key_of(r) of the source to each row r, or zeros if there is none.
template <class T, cuda::TileOf<T> Shared, class KeyOf>
__device__ __forceinline__ void load_keys_async(Shared& tile, const cuda::GlobalTile<T>& source,
                                                const KeyOf& key_of) {
  constexpr int kPass = kOwnerThreads / 8;
  const auto row = static_cast<int>(threadIdx.x / 8),
             column = static_cast<int>(threadIdx.x % 8 * 8);
#pragma unroll
  for (int r = 0; r < Shared::kRows; r += kPass) {
    if (r + kPass > Shared::kRows && r + row >= Shared::kRows) break;
    const int key = key_of(r + row);
    const T* from = source.data + column + key * source.stride;
#pragma unroll
    for (int c = 0; c < Shared::kColumns; c += 64) {
      cuda::copy_async<16>(tile.address(r, c, Shared::offset(row, column)), from + c,
                           static_cast<uint32_t>(key) < static_cast<uint32_t>(source.rows) &&
                               c + column < source.columns);
    }
  }
}

}  // namespace fastattn
