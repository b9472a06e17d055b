// Merge on the CPU: a task is a run of one head's tokens, which it reads before it writes any.
#include "attention/cpu/block.h"
#include "attention/merge/merge.h"
#include "cpu/batch.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

struct Run {
  int batch, head;
  Range tokens;

  [[nodiscard]] cpu::Matrix out(const Partial& partial) const {
    return cpu::matrix_of(partial.out, partial.dtype, batch, tokens.begin, head);
  }
  [[nodiscard]] float& lse(const Partial& partial, int row) const {
    return *partial.lse.row<float>(batch, tokens.begin + row, head);
  }
};

struct Buffers {
  explicit Buffers(int head_dim)
      : a(kBlockSize, head_dim), b(kBlockSize, head_dim), dout(kBlockSize, head_dim) {}
  cpu::TileBuffer a, b, dout;
};

cpu::Tile load(const cpu::TileBuffer& buffer, const Run& run, const Partial& partial,
               int head_dim) {
  const cpu::Tile tile = buffer.tile(size(run.tokens), head_dim);
  cpu::load(tile, run.out(partial));
  return tile;
}

// Calls body(buffers, run).
template <class Body>
void for_each_run(const MergeInputs& p, int threads, const Body& body) {
  const int64_t runs = ceil_div(p.tokens, kBlockSize);
  cpu::parallel_for(
      threads, runs * p.batch * p.heads, [&] { return Buffers(p.head_dim); },
      [&](const Buffers& buffers, int64_t index) {
        const auto first = static_cast<int>(index / p.heads % runs) * kBlockSize;
        body(buffers, Run{static_cast<int>(index / p.heads / runs),
                          static_cast<int>(index % p.heads), piece(first, kBlockSize, p.tokens)});
      });
}

}  // namespace

void merge_cpu(const MergeProblem& problem, const Launch& launch) {
  const MergeProblem& p = problem;
  for_each_run(p, launch.parallelism, [&](const Buffers& buffers, const Run& run) {
    const cpu::Tile a = load(buffers.a, run, p.a, p.head_dim);
    const cpu::Tile b = load(buffers.b, run, p.b, p.head_dim);
    for (int i = 0; i < a.rows; ++i) {
      const MergedRow row = merge_row(run.lse(p.a, i), run.lse(p.b, i));
      float* x = cpu::row_of(a, i);
      const float* y = cpu::row_of(b, i);
      for (int d = 0; d < a.columns; ++d) x[d] = row.a.of(x[d]) + row.b.of(y[d]);
      if (p.merged.lse.data != nullptr) run.lse(p.merged, i) = row.lse;
    }
    cpu::store(run.out(p.merged), a);
  });
}

void merge_backward_cpu(const MergeBackwardProblem& problem, const Launch& launch) {
  const MergeBackwardProblem& p = problem;
  const cpu::VectorKernels& kernels = cpu::vector_kernels();
  for_each_run(p, launch.parallelism, [&](const Buffers& buffers, const Run& run) {
    const cpu::Tile a = load(buffers.a, run, p.a, p.head_dim);
    const cpu::Tile b = load(buffers.b, run, p.b, p.head_dim);
    const cpu::Tile dout = load(buffers.dout, run, p.dmerged, p.head_dim);
    for (int i = 0; i < a.rows; ++i) {
      const MergedRow row = merge_row(run.lse(p.a, i), run.lse(p.b, i));
      float *x = cpu::row_of(a, i), *y = cpu::row_of(b, i);
      const float* gradient = cpu::row_of(dout, i);
      for (int d = 0; d < a.columns; ++d) x[d] -= y[d];
      const auto difference = static_cast<float>(kernels.weighted_sum(x, a.columns, gradient));
      const float dlse = p.dmerged.lse.data != nullptr ? run.lse(p.dmerged, i) : 0;
      run.lse(p.da, i) = row.dlse_a(dlse, difference);
      run.lse(p.db, i) = row.dlse_b(dlse, difference);
      for (int d = 0; d < a.columns; ++d) x[d] = row.a.of(gradient[d]);
      for (int d = 0; d < a.columns; ++d) y[d] = row.b.of(gradient[d]);
    }
    cpu::store(run.out(p.da), a);
    cpu::store(run.out(p.db), b);
  });
}

}  // namespace fastattn::attention
