// What the staged family's own GPU kernels share: the schedules, and finding a sequence's scores.
#pragma once

#include <array>

#include "shared/prepare.h"
#include "staged/problem.h"

namespace fastattn::staged {

// One product's launch. A block owns a tile of keys if it writes keys, and otherwise of queries.
struct ProductParams {
  Product product;
  Schedule schedule;
  const ScoreSpan* spans;  // null if padded
  fastattn_dtype dtype;
  int32_t head_dim;
  float scale;

  // The [Lq, Lk] matrix of the work's sequence and head, in elements.
  struct Scores {
    int64_t offset, query_stride;
  };
  [[nodiscard]] FASTATTN_PORTABLE Scores locate(const Work& work) const {
    const Sequence& sequence = work.sequence;
    const ScoreTensor& scores = product.scores;
    if (spans == nullptr)
      return {scores.offset(sequence.batch, work.head, 0, 0), scores.query_stride};
    const int64_t area = int64_t{sequence.q_length} * sequence.k_length;
    return {(spans[sequence.batch].start + work.head * area) * scores.key_stride,
            sequence.k_length * scores.key_stride};
  }
};

struct TileSizes {
  int queries, keys;
};

uint64_t batch_workspace(const Problem& problem, TileSizes tiles);

// Launches the preparing kernel if the batch is ragged, and describes each product's launch.
std::array<ProductParams, 2> prepare_products(const Problem& problem, TileSizes tiles,
                                              const Launch& launch);

}  // namespace fastattn::staged
