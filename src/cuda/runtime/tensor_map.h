// A TMA descriptor that bounds every sequence of a batch.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace fastattn::cuda {

// A [batch, token, head, feature] tensor of 16-bit values, with contiguous features.
struct SequenceTensor {
  const void* data;
  int64_t tokens, features;
  int64_t batch_stride, token_stride, head_stride;  // elements; multiples of 8
};

// Loads past a sequence's end must give zeros, or a neighbour's NaN would enter a product. So every
// sequence is made to end where the token axis does: its row i is at tokens - length + i. Two more
// axes then add whatever byte offset puts it in its place, modulo 2^64.
//
// The base cannot be moved instead: a load that goes out of bounds touches the memory there.
struct SequenceMap {
  static constexpr int kLowBits = 34;  // of the offset go to the first of those axes

  CUtensorMap map;
  uint64_t origin;  // the offset of a sequence that ends at token 0
  int64_t batch_bytes, token_bytes, head_bytes;
  int32_t tokens;
};

// Each load is a box of `rows` tokens by 64 features, swizzled as a Tile's slab. The last two axes
// overlap the tokens, which CUDA's documentation does not allow and its drivers accept. Should one
// refuse, this throws Declined, so make every map before launching anything.
SequenceMap make_sequence_map(const SequenceTensor& tensor, int rows);

// Whether a descriptor can hold this stride between tokens, in elements.
constexpr bool is_tma_stride(int64_t stride, int64_t extent) {
  return extent == 1 || (stride > 0 && stride < (int64_t{1} << 39));
}

}  // namespace fastattn::cuda
