// The description of one problem for the separate operations, and its inputs and results.
#pragma once

#include <optional>

#include "blocksparse/pattern.h"
#include "support/accuracy.h"

namespace fastattn::test::blocksparse {

enum class Storage : uint8_t {
  kContiguous,
  kGaps,     // aligned gaps, with the second and third axes swapped
  kOdd,      // an odd start and odd gaps; this and the next are not aligned
  kStrided,  // the last axis has a stride of 2
};

struct Case {
  Pattern pattern;
  int rows = 3, columns = 4;      // of blocks
  fastattn_dtype dtype = kHalf;   // of the dense tensors, y and dy
  fastattn_dtype sparse = kHalf;  // of w, x and dx
  int head_dim = 24, heads = 2, batch = 1;
  double dense_deviation = 1, w_deviation = 1;
  double x_deviation = 2, x_shift = 0;
  std::optional<double> scale;
  std::optional<int> prefix;  // by default within a block near the middle
  uint64_t seed = 1;          // of the inputs and the bit mask

  Storage dense_storage = Storage::kContiguous, sparse_storage = Storage::kContiguous;
  bool in_place = false;  // prefix_mask, and if the two types are equal, both softmax passes
  bool pooled = false;    // no workspace is given

  [[nodiscard]] Shape dense_shape(int blocks) const;
  [[nodiscard]] Shape sparse_shape(const Blocks& blocks) const;
  [[nodiscard]] int prefix_keys() const;
  // Of prefix_mask's output; 0 where blocks are too large for a mask.
  [[nodiscard]] int prefix_heads() const;
  [[nodiscard]] std::string describe() const;
};

// No input depends on an operation's output, so each is judged by itself. Unused blocks hold NaN.
// Hidden entries of x, and dy where y is 0, hold NaN and infinities.
struct Reference {
  Blocks blocks;
  Values queries, keys, w, x, probabilities, dy;
  Expected nt, nn, tn, y, dx, prefixed;
};

Reference make_reference(const Case& c);

}  // namespace fastattn::test::blocksparse
