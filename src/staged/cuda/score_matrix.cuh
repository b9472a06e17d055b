#pragma once

#include "cuda/ptx/tile.cuh"
#include "staged/cuda/batch.h"

namespace fastattn::staged {

// The scores of the work's sequence and head, here with any stride, alignment and column count.
template <class T>
__device__ __forceinline__ cuda::GlobalTile<T> matrix_of(const ProductParams& params,
                                                         const Work& work) {
  const auto [offset, stride] = params.locate(work);
  return {static_cast<T*>(params.product.scores.data) + offset, stride, work.sequence.q_length,
          work.sequence.k_length};
}

}  // namespace fastattn::staged
