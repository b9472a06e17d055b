// A plain matrix product on the GPU, by cuBLAS where that is allowed and possible.
#pragma once

#include "cuda/runtime/blas.h"

namespace fastattn {

// Otherwise a general kernel takes it, with any strides and types. Sizes fit in 32 bits.
void matmul(const cuda::BlasProduct& product, bool allow_blas, void* stream,
            Workspace workspace = {});

}  // namespace fastattn
