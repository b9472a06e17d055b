// Backward: a task is a rectangle of one sequence's scores, for the query heads of one key head.
//
// A task that covers the whole sequence gives dq, dk and dv for five products a block. Where that
// would leave threads idle, strips of queries give dq and strips of keys give dk and dv, for seven.
// Either way each gradient adds the same blocks in the same order, so the bits are the same.
#include <algorithm>
#include <array>
#include <vector>

#include "cpu/attention/dropout.h"
#include "cpu/attention/kernels.h"
#include "cpu/attention/scores.h"
#include "cpu/attention/walk.h"
#include "cpu/batch.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

// A strip of keys prepares each block of queries anew, so it is several blocks wide.
constexpr int kStripSize = 4 * kBlockSize;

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
  Backward(const BackwardProblem& problem, int most_keys)
      : problem_(problem), dk_(most_keys, problem.head_dim), dv_(most_keys, problem.head_dim) {}

  void run(const Rectangle& task, int kv_head) {
    const BackwardProblem& p = problem_;
    const int key_count = task.gives_dk_dv ? size(task.keys) : 0;
    const cpu::Tile dk = dk_.tile(key_count, p.head_dim), dv = dv_.tile(key_count, p.head_dim);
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
  [[nodiscard]] cpu::Tile by_token(const cpu::TileBuffer& buffer, Range tokens) const {
    return buffer.tile(size(tokens), problem_.head_dim);
  }
  [[nodiscard]] cpu::Tile by_feature(const cpu::TileBuffer& buffer, Range tokens) const {
    return buffer.tile(problem_.head_dim, size(tokens));
  }
  // A block's part of what load_queries() prepared.
  [[nodiscard]] cpu::Tile by_token(const cpu::TileBuffer& buffer, const Block& block) const {
    return cpu::rows_of(by_token(buffer, block.queries), column_of(block), size(block.queries));
  }
  [[nodiscard]] cpu::Tile by_feature(const cpu::TileBuffer& buffer, const Block& block) const {
    return columns_for(block, by_feature(buffer, block.queries));
  }

  void run_queries(const Rectangle& task, int head, Range queries) {
    const BackwardProblem& p = problem_;
    const int batch = task.sequence.batch, token = task.sequence.q_start + queries.begin;
    const cpu::Tile dq = by_feature(dq_transposed_, queries);
    if (task.gives_dq) cpu::fill(dq, 0);
    bool loaded = false;
    for_each_block(p, task.sequence, {batch, head, queries, task.keys}, [&](const Block& block) {
      if (!loaded) load_queries(batch, token, head, queries);
      loaded = true;
      run_block(task, block);
    });
    if (!task.gives_dq) return;
    const cpu::Tile rows = by_token(q_, queries);
    cpu::multiply(dq, p.scale);
    cpu::transpose(rows, dq);
    cpu::store(cpu::matrix_of(p.dq, p.dtype, batch, token, head), rows);
  }

  void load_queries(int batch, int token, int head, Range queries) {
    const BackwardProblem& p = problem_;
    const cpu::Tile q = by_token(q_, queries), dout = by_token(dout_, queries);
    const cpu::Tile out = by_token(v_, queries), dout_t = by_feature(dout_transposed_, queries);
    cpu::load(q, cpu::matrix_of(p.q, p.dtype, batch, token, head));
    cpu::load(dout, cpu::matrix_of(p.dout, p.dtype, batch, token, head));
    cpu::load(out, cpu::matrix_of(p.out, p.dtype, batch, token, head));
    cpu::transpose(by_feature(q_transposed_, queries), q);
    cpu::transpose(dout_t, dout);
    for (int i = 0; i < q.rows; ++i) lse_[i] = *p.lse.row<float>(batch, token + i, head);

    // delta = dot(out, dout), taken from the diagonal of the product that later gives
    // dot(v, dout). They round alike, so they cancel exactly when one key has all the weight.
    for (int first = 0; first < q.rows; first += cpu::kLanes) {
      const int count = std::min(cpu::kLanes, q.rows - first);
      const cpu::Tile square = gradients_.tile(count, count);
      kernels_.product(square, cpu::as_is(cpu::rows_of(out, first, count)),
                       {dout_t.data + first, dout_t.rows, count, dout_t.stride});
      for (int i = 0; i < count; ++i) delta_[first + i] = cpu::row_of(square, i)[i];
    }
  }

  void run_block(const Rectangle& task, const Block& block) {
    const BackwardProblem& p = problem_;
    const int token = task.sequence.k_start + block.keys.begin, kv_head = block.head / p.group;
    const cpu::Tile k = by_token(k_, block.keys), v = by_token(v_, block.keys);
    cpu::load(k, cpu::matrix_of(p.k, p.dtype, block.batch, token, kv_head));
    cpu::load(v, cpu::matrix_of(p.v, p.dtype, block.batch, token, kv_head));

    const cpu::Tile slopes = slopes_.tile(k.rows, size(block.queries));
    const cpu::Tile weights =
        scores_.compute(task.sequence, block, k, by_feature(q_transposed_, block), slopes.data);
    kernels_.exponentiate(weights, &lse_[column_of(block)]);

    // The gradient of the dropped weights, then of the weights, then of the scaled products.
    const cpu::Tile gradients = gradients_.tile(k.rows, size(block.queries));
    kernels_.product(gradients, cpu::as_is(v), by_feature(dout_transposed_, block));
    const cpu::Tile kept = p.dropout.enabled ? dropout_.draw(block) : cpu::Tile{};
    if (p.dropout.enabled) cpu::multiply(gradients, kept);
    kernels_.softmax_gradient(gradients, weights, &delta_[column_of(block)]);
    if (p.softcap > 0) cpu::multiply(gradients, slopes);

    if (task.gives_dq) {
      kernels_.add_product(by_feature(dq_transposed_, block), cpu::transposed(k), gradients);
    }
    if (task.gives_dk_dv) {
      const auto part = [&](const cpu::TileBuffer& sums) {
        return cpu::rows_of(by_token(sums, task.keys), block.keys.begin - task.keys.begin, k.rows);
      };
      if (p.dropout.enabled) cpu::multiply(weights, kept);
      kernels_.add_product(part(dv_), cpu::as_is(weights), by_token(dout_, block));
      kernels_.add_product(part(dk_), cpu::as_is(gradients), by_token(q_, block));
    }
  }

  const BackwardProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  ScoreTile scores_{problem_};
  DropoutTile dropout_{problem_.dropout, problem_.dropout.keep_scale};
  cpu::TileBuffer q_{kBlockSize, problem_.head_dim}, dout_{kBlockSize, problem_.head_dim};
  cpu::TileBuffer k_{kBlockSize, problem_.head_dim}, v_{kBlockSize, problem_.head_dim};
  cpu::TileBuffer q_transposed_{problem_.head_dim, kBlockSize};
  cpu::TileBuffer dout_transposed_{problem_.head_dim, kBlockSize};
  cpu::TileBuffer dq_transposed_{problem_.head_dim, kBlockSize};
  cpu::TileBuffer gradients_{kBlockSize, kBlockSize}, slopes_{kBlockSize, kBlockSize};
  cpu::TileBuffer dk_, dv_;  // for all of the task's keys
  std::array<float, kBlockSize> lse_{}, delta_{};
};

}  // namespace

void backward_cpu(const BackwardProblem& problem, const Launch& launch) {
  const int threads = launch.parallelism, kv_heads = problem.kv_heads;
  const cpu::Batch batch = cpu::place_batch(problem.layout());
  const std::vector<Rectangle> rectangles = cut_rectangles(batch, kv_heads, threads);
  int most_keys = 0;
  for (const Rectangle& task : rectangles) {
    if (task.gives_dk_dv) most_keys = std::max(most_keys, size(task.keys));
  }
  cpu::parallel_for(
      threads, std::ssize(rectangles) * kv_heads, [&] { return Backward(problem, most_keys); },
      [&](Backward& backward, int64_t index) {
        backward.run(rectangles[index / kv_heads], static_cast<int>(index % kv_heads));
      });

  cpu::fill_gaps({problem.dq, problem.dtype, problem.heads, problem.head_dim, 0}, batch.query_gaps,
                 threads);
  for (const Rows& rows : {problem.dk, problem.dv}) {
    cpu::fill_gaps({rows, problem.dtype, kv_heads, problem.head_dim, 0}, batch.key_gaps, threads);
  }
  cpu::report_fault(batch);
}

}  // namespace fastattn::attention
