#include "staged/cuda/batch.h"

namespace fastattn::staged {
namespace {

struct Scratch {
  std::array<TiledSchedule, 2> schedules;
  ScoreSpan* spans;
};

Scratch make_scratch(const Problem& problem, TileSizes tiles, WorkspaceCutter& cutter) {
  Scratch scratch{};
  for (int index = 0; index < problem.product_count; ++index) {
    const bool keys = problem.product_array[index].output == Axis::kKeys;
    scratch.schedules[index] = make_schedule(problem.batch,
                                             {.axis = keys ? Axis::kKeys : Axis::kQueries,
                                              .tile = keys ? tiles.keys : tiles.queries,
                                              .heads = problem.heads,
                                              .streamed_bytes = int64_t{2} * problem.head_dim},
                                             cutter);
  }
  if (problem.batch.queries.ragged) scratch.spans = cutter.take<ScoreSpan>(problem.batch.count + 1);
  return scratch;
}

Blank blank_of(const Problem& problem, const Product& product) {
  if (product.output == Axis::kScores) {
    return blank_scores(product.scores.data, problem.dtype, product.scores.key_stride);
  }
  return {product.output == Axis::kKeys ? product.keys : product.queries, problem.dtype,
          product.output, problem.heads, problem.head_dim};
}

}  // namespace

uint64_t batch_workspace(const Problem& problem, TileSizes tiles) {
  WorkspaceCutter cutter(nullptr);
  if (problem.batch.queries.ragged) make_scratch(problem, tiles, cutter);
  return cutter.bytes();
}

std::array<ProductParams, 2> prepare_products(const Problem& problem, TileSizes tiles,
                                              const Launch& launch) {
  WorkspaceCutter cutter(problem.batch.queries.ragged ? launch.workspace : nullptr);
  const Scratch scratch = make_scratch(problem, tiles, cutter);
  const size_t count = problem.product_count;
  std::array<Blank, 2> blanks{};
  std::array<ProductParams, 2> params{};
  for (size_t index = 0; index < count; ++index) {
    const Product& product = problem.product_array[index];
    blanks[index] = blank_of(problem, product);
    params[index] = {product,          scratch.schedules[index].schedule,
                     scratch.spans,    problem.dtype,
                     problem.head_dim, problem.scale};
  }
  prepare_batch({problem.batch, {scratch.schedules.data(), count}, blanks, scratch.spans}, launch);
  return params;
}

}  // namespace fastattn::staged
