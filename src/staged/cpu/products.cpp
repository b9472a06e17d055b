// A task is one block of the output of one head of one sequence.
#include "cpu/batch.h"
#include "cpu/parallel.h"
#include "cpu/product.h"
#include "staged/kernels.h"

namespace fastattn::staged {
namespace {

// One head's [query][key].
cpu::Matrix score_matrix(const Problem& problem, const ScoreTensor& scores,
                         const cpu::BatchSequence& sequence, int head) {
  if (!problem.batch.queries.ragged) {
    return {scores.data, problem.dtype, scores.offset(sequence.batch, head, 0, 0),
            scores.query_stride, scores.key_stride};
  }
  const int64_t step = scores.key_stride;
  const int64_t first =
      sequence.score_start + int64_t{head} * sequence.q_length * sequence.k_length;
  return {scores.data, problem.dtype, first * step, sequence.k_length * step, step};
}

cpu::MatrixProduct head_product(const Problem& problem, const Product& product,
                                const cpu::BatchSequence& sequence, int head) {
  const auto [batch, q_start, q_length, k_start, k_length] = static_cast<const Sequence&>(sequence);
  const cpu::Matrix scores = score_matrix(problem, product.scores, sequence, head);
  const cpu::Matrix queries = cpu::matrix_of(product.queries, problem.dtype, batch, q_start, head);
  const cpu::Matrix keys = cpu::matrix_of(product.keys, problem.dtype, batch, k_start, head);
  const int features = problem.head_dim;
  if (product.output == Axis::kScores) {
    return {scores, queries, cpu::transposed(keys), q_length, k_length, features, problem.scale};
  }
  if (product.output == Axis::kQueries) {
    return {queries, scores, keys, q_length, features, k_length, problem.scale};
  }
  return {keys, cpu::transposed(scores), queries, k_length, features, q_length, problem.scale};
}

void compute_sequences(const Problem& problem, const Product& product, const cpu::Batch& batch,
                       int threads) {
  const auto blocks_per_head = [&](const cpu::BatchSequence& sequence) {
    return cpu::BlockProduct::count_blocks(head_product(problem, product, sequence, 0));
  };
  const cpu::BatchTasks tasks(batch, [&](const cpu::BatchSequence& sequence) {
    return problem.heads * blocks_per_head(sequence);
  });
  const auto run_task = [&](cpu::BlockProduct& tiles, int64_t index) {
    const auto [sequence, task] = tasks[index];
    const int64_t blocks = blocks_per_head(sequence);
    tiles.compute(head_product(problem, product, sequence, static_cast<int>(task / blocks)),
                  task % blocks);
  };
  cpu::parallel_for(threads, tasks.size(), [] { return cpu::BlockProduct(); }, run_task);
}

void fill_gaps(const Problem& problem, const Product& product, const cpu::Batch& batch,
               int threads) {
  if (product.output == Axis::kScores) {
    cpu::fill_gaps({product.scores.data, problem.dtype, product.scores.key_stride},
                   batch.score_gaps, threads);
    return;
  }
  const bool of_queries = product.output == Axis::kQueries;
  const Rows& rows = of_queries ? product.queries : product.keys;
  cpu::fill_gaps({rows, problem.dtype, problem.heads, problem.head_dim, 0},
                 of_queries ? batch.query_gaps : batch.key_gaps, threads);
}

}  // namespace

void products_cpu(const Problem& problem, const Launch& launch) {
  const cpu::Batch batch = cpu::place_batch(problem.batch);
  for (const Product& product : problem.products()) {
    compute_sequences(problem, product, batch, launch.parallelism);
    fill_gaps(problem, product, batch, launch.parallelism);
  }
  cpu::report_fault(batch);
}

}  // namespace fastattn::staged
