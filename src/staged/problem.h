// A checked staged call, as every kernel sees it: one or two products over a batch.
#pragma once

#include <fastattn/core.h>

#include <cstdint>
#include <span>

#include "core/sequences.h"
#include "core/views.h"

namespace fastattn::staged {

// A product has a tensor of scores, one of queries and one of keys, and `output` says which it
// writes:   scores = queries . keys^T    queries = scores . keys    keys = scores^T . queries
struct Product {
  Axis output;
  ScoreTensor scores;  // ragged: the flat buffer, whose stride is key_stride
  Rows queries, keys;
};

struct Problem {
  fastattn_dtype dtype;
  BatchLayout batch;
  int32_t heads, head_dim;
  float scale;
  int32_t product_count;
  Product product_array[2];

  [[nodiscard]] std::span<const Product> products() const {
    return {product_array, static_cast<size_t>(product_count)};
  }
};

}  // namespace fastattn::staged
