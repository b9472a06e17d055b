// Checked block-sparse calls, as every kernel sees them. The fused ones are attention's, with a
// Sparsity.
#pragma once

#include <fastattn/core.h>

#include <cstdint>

#include "core/views.h"
#include "shared/block_layout.h"
#include "shared/gather.h"

namespace fastattn::blocksparse {

// [B, H, Z, s, s], with strides in elements.
struct Blocks {
  void* data;
  fastattn_dtype dtype;
  int64_t batch_stride, head_stride, block_stride, row_stride, column_stride;

  [[nodiscard]] FASTATTN_PORTABLE int64_t offset(int batch, int head, int z, int row = 0) const {
    return batch * batch_stride + head * head_stride + z * block_stride + row * row_stride;
  }
  // Whether it can be accessed 8 elements at a time.
  [[nodiscard]] bool aligned() const {
    return has_aligned_rows(
        {data, batch_stride | block_stride, row_stride, head_stride, column_stride});
  }
};

struct Extents {
  BlockLayout layout;
  int32_t batch, heads;
  int32_t blocks;         // Z
  int32_t fewest_blocks;  // of any head
};

// `output` says which tensor is written:
//   scores = queries . keys^T    queries = scores . keys    keys = scores^T . queries
struct ProductProblem : Extents {
  Axis output;
  fastattn_dtype dtype;  // of the dense tensors
  int32_t head_dim;
  Blocks scores;
  Rows queries, keys;
  const GatherTables* gather;  // in host memory; null on the CPU
};

struct SoftmaxProblem : Extents {
  Blocks x, y;
  BitMask mask;
  float scale;
};

struct SoftmaxBackwardProblem : Extents {
  Blocks y, dy, dx;
  float scale;
};

// `heads` is the output's, and `batch` is 1.
struct PrefixProblem : Extents {
  BitMask mask, out;
  int32_t prefix;

  // The 8 keys from `key` that the prefix lets a query see.
  [[nodiscard]] FASTATTN_PORTABLE uint32_t allowed(int query, int key) const {
    return (1U << std::clamp(std::max(prefix, query + 1) - key, 0, 8)) - 1;
  }
};

}  // namespace fastattn::blocksparse
