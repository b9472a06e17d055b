// Padded and ragged batches, and where their sequences lie.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/tensor.h"

namespace fastattn::test {

using Lengths = std::vector<int>;

struct Axis {
  int extent = 0;
  Lengths table;       // offsets, or lengths, or empty if every sequence is full
  int max_seqlen = 0;  // 0: not given
};

struct Batch {
  bool ragged = false;
  int size = 0;
  Axis queries, keys;

  [[nodiscard]] int64_t rows(const Axis& axis) const {
    return int64_t{ragged ? 1 : size} * axis.extent;
  }
  [[nodiscard]] std::string describe() const;
};

Batch padded(int size, int queries, int keys);
// Either list may be empty.
Batch padded(int queries, int keys, const Lengths& lengths_q, const Lengths& lengths_k);
// `margin` rows lie before the first sequence and after the last.
Batch ragged(const Lengths& lengths_q, const Lengths& lengths_k, int margin = 0);
inline Batch ragged(const Lengths& lengths) { return ragged(lengths, lengths); }
Batch from_offsets(int queries, int keys, const Lengths& offsets_q, const Lengths& offsets_k);
// The same batch, with the tightest max_seqlen_q and max_seqlen_k.
Batch bounded(Batch batch);

// Offsets for an axis of 40 rows.
inline const Lengths kGoodOffsets{0, 7, 20, 25, 40};
inline const std::vector<Lengths> kBadOffsets{{0, 22, 7, 25, 40},        {-1, 7, 20, 25, 40},
                                              {0, 7, 20, 25, 41},        {3, 7, INT32_MAX, 25, 40},
                                              {0, 7, INT32_MIN, 25, 30}, {40, 25, 20, 7, 0}};

// Often 0 or next to the edge of a tile.
int draw_length(Random& random, int longest);

// A sequence owns `rows` rows from `first`, counted over the whole batch, and `length` are tokens.
struct Span {
  int64_t first;
  int rows, length;
};

struct Placed {
  Span span;
  bool faulty;
};

std::vector<Placed> place(const Batch& batch, const Axis& axis);
int longest(const Batch& batch, const Axis& axis);

// A sequence whose scores are [heads, queries.rows, keys.rows], in one buffer for the batch.
struct ScoredSequence {
  Span queries, keys;
  int64_t first, count;  // the elements that it owns
  bool faulty;
};

std::vector<ScoredSequence> place_scores(const Batch& batch, int heads, int64_t elements);
// The elements that a batch's scores need.
int64_t score_count(const Batch& batch, int heads);

// An axis's offsets or lengths on a device; absent if it has none.
Tensor make_table(Device& device, const Axis& axis, const Layout& layout = {});
void write_table(const Tensor& table, const Axis& axis);

}  // namespace fastattn::test
