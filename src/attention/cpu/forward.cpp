// Forward: a task is one block of queries of one head, which streams the keys through a running
// softmax.
#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "attention/cpu/kernels.h"
#include "attention/cpu/scores.h"
#include "attention/cpu/walk.h"
#include "cpu/batch.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

// Whether v is a view of k's first channels.
bool values_are_in_keys(const ForwardProblem& p) {
  const auto layout = [](const Rows& rows) {
    return std::tie(rows.data, rows.batch_stride, rows.token_stride, rows.head_stride,
                    rows.feature_stride);
  };
  return p.value_dim <= p.head_dim && layout(p.v) == layout(p.k);
}

// One thread's tiles.
class Forward {
 public:
  explicit Forward(const ForwardProblem& problem) : problem_(problem) {}

  void run(const Sequence& sequence, int head, Range queries) {
    const ForwardProblem& p = problem_;
    const int batch = sequence.batch, token = sequence.q_start + queries.begin;
    const cpu::Tile q_rows = rows_.tile(size(queries), p.head_dim);
    const cpu::Tile q = q_transposed_.tile(p.head_dim, size(queries));
    const cpu::Tile out = out_transposed_.tile(p.value_dim, size(queries));
    cpu::load(q_rows, cpu::matrix_of(p.q, p.dtype, batch, token, head));
    cpu::transpose(q, q_rows);
    cpu::fill(out, 0);
    // A sink is a first key, whose value is 0.
    const float sink = p.sinks.data != nullptr ? p.sinks[head] : kMinusInfinity;
    maxima_.fill(sink);
    sums_.fill(sink == kMinusInfinity ? 0 : 1);

    const Block strip{batch, head, queries, {0, sequence.k_length}};
    for_each_block(p, sequence, strip, [&](const Block& block) {
      attend(sequence, block, columns_for(block, q), columns_for(block, out));
    });

    for (int i = 0; i < out.columns; ++i) factors_[i] = sums_[i] == 0 ? 0 : 1 / sums_[i];
    kernels_.scale_columns(out, factors_.data());
    const cpu::Tile out_rows = rows_.tile(size(queries), p.value_dim);
    cpu::transpose(out_rows, out);
    cpu::store(cpu::matrix_of(p.out, p.dtype, batch, token, head), out_rows);
    if (p.lse.data == nullptr) return;
    for (int i = 0; i < out.columns; ++i) {
      *p.lse.row<float>(batch, token + i, head) =
          sums_[i] == 0 ? kMinusInfinity : maxima_[i] + std::log(sums_[i]);
    }
  }

 private:
  // The block's rows of k or v.
  void load_keys(const cpu::Tile& tile, const Rows& source, float scale, const Sequence& sequence,
                 const Block& block) const {
    const ForwardProblem& p = problem_;
    if (p.pages.entries != nullptr) return load_paged(tile, p, source, scale, sequence, block);
    cpu::load(tile, cpu::matrix_of(source, p.dtype, block.batch,
                                   sequence.k_start + block.keys.begin, block.head / p.group));
    clear_hidden_keys(tile, p.block_mask, block);
  }

  // q and out are [feature][query].
  void attend(const Sequence& sequence, const Block& block, const cpu::Tile& q,
              const cpu::Tile& out) {
    const ForwardProblem& p = problem_;
    const int kv_head = block.head / p.group;
    const float k_scale = p.key_scale(kv_head), v_scale = p.value_scale(kv_head);
    const cpu::Tile k = rows_.tile(size(block.keys), p.head_dim);
    load_keys(k, p.k, k_scale, sequence, block);
    const cpu::Tile weights = scores_.compute(sequence, block, k, q, nullptr);
    const int column = column_of(block);
    kernels_.softmax_step(weights, &maxima_[column], &sums_[column], factors_.data());
    if (p.dropout.enabled) cpu::multiply(weights, dropout_.draw(block));

    const cpu::Tile v = rows_.tile(size(block.keys), p.value_dim);
    if (!latent_ || v_scale != k_scale) load_keys(v, p.v, v_scale, sequence, block);
    kernels_.scale_columns(out, factors_.data());
    kernels_.add_product(out, cpu::transposed(v), weights);
  }

  const ForwardProblem& problem_;
  const bool latent_ = values_are_in_keys(problem_);
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  ScoreTile scores_{problem_};
  DropoutTile dropout_{problem_.dropout, problem_.dropout.keep_scale};
  cpu::TileBuffer rows_{kBlockSize, problem_.widest_dim()};  // q, k, v and out in turn
  cpu::TileBuffer q_transposed_{problem_.head_dim, kBlockSize};
  cpu::TileBuffer out_transposed_{problem_.value_dim, kBlockSize};
  std::array<float, kBlockSize> maxima_{}, sums_{}, factors_{};
};

}  // namespace

void forward_cpu(const ForwardProblem& problem, const Launch& launch) {
  cpu::Batch batch = cpu::place_batch(problem.layout());
  if (problem.pages.entries != nullptr) set_aside_bad_pages(problem, batch);
  const cpu::BatchTasks tasks(batch, [&](const Sequence& sequence) {
    return int64_t{problem.heads} * ceil_div(sequence.q_length, kBlockSize);
  });
  const auto run_task = [&](Forward& forward, int64_t index) {
    const auto [sequence, number] = tasks[index];
    const auto task = static_cast<int>(number);
    // A head's blocks are adjacent, to find its keys in cache. Late ones see most, so go first.
    const int blocks = ceil_div(sequence.q_length, kBlockSize);
    const int first = (blocks - 1 - task % blocks) * kBlockSize;
    forward.run(sequence, task / blocks, piece(first, kBlockSize, sequence.q_length));
  };
  const int threads = launch.parallelism;
  cpu::parallel_for(threads, tasks.size(), [&] { return Forward(problem); }, run_task);

  cpu::fill_gaps({problem.out, problem.dtype, problem.heads, problem.value_dim, 0},
                 batch.query_gaps, threads);
  cpu::fill_gaps(
      {problem.lse, FASTATTN_DTYPE_FLOAT32, problem.heads, 1, kMinusInfinity, problem.sinks},
      batch.query_gaps, threads);
  cpu::report_fault(batch);
}

}  // namespace fastattn::attention
