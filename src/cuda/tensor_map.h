// A TMA descriptor that bounds every sequence of a batch.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace fastattn::cuda {

// A [batch, token, head, feature] tensor of 16-bit values, with contiguous features.
struct SequenceTensor {
  const void* data;
  int64_t batch, tokens, heads, features;
  int64_t batch_stride, token_stride, head_stride;  // elements; multiples of 8
};

// Loads past a sequence's end must give zeros, or a neighbour's NaN would enter a product. So the
// token axis appears twice, with the base moved back by `tokens` rows: row i of a sequence is at
// (tokens - length + i, start + length), which is out of bounds once i reaches the length.
struct SequenceMap {
  CUtensorMap map;
  int32_t tokens;
};

// Each load is a box of `rows` tokens by 64 features, swizzled as a Tile's slab.
SequenceMap make_sequence_map(const SequenceTensor& tensor, int rows);

// Whether a descriptor can hold this stride, in elements.
constexpr bool is_tma_stride(int64_t stride, int64_t extent) {
  return extent == 1 || (stride > 0 && stride < (int64_t{1} << 39));
}

}  // namespace fastattn::cuda
