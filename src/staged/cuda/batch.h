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
  // False if the next head's matrix ends at least 8 elements later.
  [[nodiscard]] FASTATTN_PORTABLE bool may_end_tensor(const Work& work) const {
    const int64_t area = int64_t{work.sequence.q_length} * work.sequence.k_length;
    return work.head + 1 == schedule.heads ||
           (spans == nullptr ? product.scores.head_stride : area) < 8;
  }
};

struct TileSizes {
  int queries, keys;
};

uint64_t batch_workspace(const Problem& problem, TileSizes tiles);

// Launches the preparing kernel if the batch is ragged, and describes each product's launch.
std::array<ProductParams, 2> prepare_products(const Problem& problem, TileSizes tiles,
                                              const Launch& launch);

// The tensor-core kernels that write scores or queries. With `few_keys` in a sequence, more blocks
// share a multiprocessor.
void launch_query_tiles(const ProductParams& params, bool few_keys, bool overlaps, void* stream);

}  // namespace fastattn::staged
