// Backward: a task is a rectangle of one sequence's scores, for the query heads of one key head.
//
// A task that covers the whole sequence gives dq, dk and dv for five products a block. Where that
// would leave threads idle, strips of queries give dq and strips of keys give dk and dv, for seven.
// Either way each gradient adds the same blocks in the same order, so the bits are the same.
#include <algorithm>
#include <vector>

#include "attention/cpu/kernels.h"
#include "attention/cpu/score_gradients.h"
#include "cpu/batch.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

// A task, but for its key head.
struct Rectangle {
  Sequence sequence;
  Range queries, keys;
  bool gives_dq, gives_dk_dv;
};

std::vector<Rectangle> cut_rectangles(const cpu::Batch& batch, int kv_heads, int threads) {
  const auto area = [](const Sequence& sequence) {
    return static_cast<double>(sequence.q_length) * sequence.k_length;
  };
  double share = 0;
  for (const Sequence& sequence : batch.sequences) share += area(sequence) * kv_heads / threads;

  std::vector<Rectangle> rectangles;
  for (const Sequence& sequence : batch.sequences) {
    const Range queries{0, sequence.q_length}, keys{0, sequence.k_length};
    if (5 * area(sequence) <= 7 * share || std::max(queries.end, keys.end) <= kStripSize) {
      rectangles.push_back({sequence, queries, keys, true, true});
      continue;
    }
    for (int first = 0; first < keys.end; first += kStripSize) {
      rectangles.push_back({sequence, queries, piece(first, kStripSize, keys.end), false, true});
    }
    for (int first = 0; first < queries.end; first += kBlockSize) {
      rectangles.push_back({sequence, piece(first, kBlockSize, queries.end), keys, true, false});
    }
  }
  return rectangles;
}

// One thread's tiles.
class Backward {
 public:
  Backward(const BackwardProblem& problem, const RowNorms& norms, int most_keys)
      : problem_(problem),
        gradients_(problem, norms),
        dk_(most_keys, problem.head_dim),
        dv_(most_keys, problem.value_dim) {}

  void run(const Rectangle& task, int kv_head) {
    const BackwardProblem& p = problem_;
    const int key_count = task.gives_dk_dv ? size(task.keys) : 0;
    const cpu::Tile dk = dk_.tile(key_count, p.head_dim), dv = dv_.tile(key_count, p.value_dim);
    cpu::fill(dk, 0);
    cpu::fill(dv, 0);
    for (int head = kv_head * p.group; head < (kv_head + 1) * p.group; ++head) {
      for (int first = task.queries.begin; first < task.queries.end; first += kBlockSize) {
        run_queries(task, head, piece(first, kBlockSize, task.queries.end));
      }
    }
    const int batch = task.sequence.batch, token = task.sequence.k_start + task.keys.begin;
    cpu::multiply(dk, p.scale);
    cpu::store(cpu::matrix_of(p.dk, p.dtype, batch, token, kv_head), dk);
    cpu::store(cpu::matrix_of(p.dv, p.dtype, batch, token, kv_head), dv);
  }

 private:
  void run_queries(const Rectangle& task, int head, Range queries) {
    const BackwardProblem& p = problem_;
    const int batch = task.sequence.batch, token = task.sequence.q_start + queries.begin;
    const cpu::Tile dq = dq_transposed_.tile(p.head_dim, size(queries));
    if (task.gives_dq) cpu::fill(dq, 0);
    gradients_.for_each(
        task.sequence, {batch, head, queries, task.keys},
        [&](const Block& block, const BlockGradients& tiles) { add_block(task, block, tiles); });
    if (!task.gives_dq) return;
    const cpu::Tile rows = dq_.tile(size(queries), p.head_dim);
    cpu::multiply(dq, p.scale);
    cpu::transpose(rows, dq);
    cpu::store(cpu::matrix_of(p.dq, p.dtype, batch, token, head), rows);
  }

  void add_block(const Rectangle& task, const Block& block, const BlockGradients& tiles) {
    const BackwardProblem& p = problem_;
    // This makes it the gradient of the scaled products.
    if (p.softcap > 0) cpu::multiply(tiles.dscores, tiles.slopes);
    if (task.gives_dq) {
      const cpu::Tile dq = columns_for(block, dq_transposed_.tile(p.head_dim, kBlockSize));
      kernels_.add_product(dq, cpu::transposed(tiles.k), tiles.dscores);
    }
    if (task.gives_dk_dv) {
      const auto part = [&](const cpu::TileBuffer& sums, int features) {
        return cpu::rows_of(sums.tile(size(task.keys), features),
                            block.keys.begin - task.keys.begin, size(block.keys));
      };
      if (p.dropout.enabled) cpu::multiply(tiles.weights, tiles.kept);
      kernels_.add_product(part(dv_, p.value_dim), cpu::as_is(tiles.weights), tiles.dout);
      kernels_.add_product(part(dk_, p.head_dim), cpu::as_is(tiles.dscores), tiles.q);
    }
  }

  const BackwardProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  ScoreGradients gradients_;
  cpu::TileBuffer dq_{kBlockSize, problem_.head_dim}, dq_transposed_{problem_.head_dim, kBlockSize};
  cpu::TileBuffer dk_, dv_;  // for all of the task's keys
};

}  // namespace

void backward_cpu(const BackwardProblem& problem, const Launch& launch) {
  const int threads = launch.parallelism, kv_heads = problem.kv_heads;
  const cpu::Batch batch = cpu::place_batch(problem.layout());
  const RowNorms norms(problem, batch, threads);
  const std::vector<Rectangle> rectangles = cut_rectangles(batch, kv_heads, threads);
  int most_keys = 0;
  for (const Rectangle& task : rectangles) {
    if (task.gives_dk_dv) most_keys = std::max(most_keys, size(task.keys));
  }
  cpu::parallel_for(
      threads, std::ssize(rectangles) * kv_heads,
      [&] { return Backward(problem, norms, most_keys); },
      [&](Backward& backward, int64_t index) {
        backward.run(rectangles[index / kv_heads], static_cast<int>(index % kv_heads));
      });

  cpu::fill_gaps({problem.dq, problem.dtype, problem.heads, problem.head_dim, 0}, batch.query_gaps,
                 threads);
  cpu::fill_gaps({problem.dk, problem.dtype, kv_heads, problem.head_dim, 0}, batch.key_gaps,
                 threads);
  cpu::fill_gaps({problem.dv, problem.dtype, kv_heads, problem.value_dim, 0}, batch.key_gaps,
                 threads);
  if (problem.dbias.data != nullptr) write_dbias(problem, batch, norms, threads);
  if (problem.dsinks.data != nullptr) write_dsinks(problem, batch, norms, threads);
  cpu::report_fault(batch);
}

}  // namespace fastattn::attention
