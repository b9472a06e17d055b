// Every operation of the library, with a way to draw a valid call of it.
#pragma once

#include <vector>

#include "calls/draw.h"

namespace fastattn::test::calls {

struct Entry {
  const char* name;  // of the call's last step: the C function's, without "fastattn_"
  void (*draw)(Draw&);
  bool on_host = false;  // it takes no stream, and so is the same on every device
};
using Entries = std::vector<Entry>;

const Entries& catalogue();
Call draw_call(const Entry& entry, const Choices& choices, Size size);

Entries attention_entries();
Entries cache_entries();   // with rotary
Entries staged_entries();  // with softmax
Entries blocksparse_entries();
Entries transducer_entries();
Entries rwkv_entries();
Entries wkv_entries();
Entries delta_entries();  // with the short convolution

// Fused attention's rules, dense or block-sparse. `sharing` is how many queries may add to a key's
// gradient with all their weight.
inline constexpr Tolerance kAttentionOut{3, 256};
inline constexpr Tolerance kAttentionLse{0, 256, 16};
inline Tolerance attention_gradient(fastattn_dtype dtype, double sharing = 1) {
  return {5, 512, std::sqrt(std::max(sharing, 2.0)), dtype};
}

// One rounding of a float32 sum of `terms` products.
inline Tolerance product_of(int64_t terms) {
  return {1.5, 64, std::sqrt(std::max(static_cast<double>(terms), 1.0))};
}

// The row softmax's rules, dense or block-sparse.
inline constexpr Tolerance kProbabilities{2, 128, 0.125};
inline constexpr Tolerance kSoftmaxGradient{4, 256};

}  // namespace fastattn::test::calls
