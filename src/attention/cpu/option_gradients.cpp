// The gradients of the bias and the sinks.
//
// dbias: a task owns a patch of it, and computes again every score that falls on that patch.
#include <algorithm>
#include <span>
#include <vector>

#include "attention/cpu/block.h"
#include "attention/cpu/score_gradients.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

// The axes of dbias. One of extent 1 is summed over.
struct Extents {
  int batch, heads, queries, keys;
};

// What falls on `patch` of a dbias axis, out of `length` positions.
Range sources(Range patch, int extent, int length) {
  return extent == 1 ? Range{0, length} : Range{patch.begin, std::min(patch.end, length)};
}

// One thread's tiles.
class BiasGradient {
 public:
  BiasGradient(const BackwardProblem& problem, const RowNorms& norms, const Extents& extents)
      : problem_(problem), extents_(extents), gradients_(problem, norms) {}

  // `patch` is in dbias's own coordinates, and `sequences` are those that fall on it.
  void run(const Block& patch, std::span<const Sequence> sequences) {
    std::fill_n(sums_.begin(), size(patch.keys) * kBlockSize, 0);
    const Range heads = sources({patch.head, patch.head + 1}, extents_.heads, problem_.heads);
    for (const Sequence& sequence : sequences) {
      const Range queries = sources(patch.queries, extents_.queries, sequence.q_length);
      const Range keys = sources(patch.keys, extents_.keys, sequence.k_length);
      for (int head = heads.begin; head < heads.end; ++head) {
        for (int first = queries.begin; first < queries.end; first += kBlockSize) {
          gradients_.for_each(sequence,
                              {sequence.batch, head, piece(first, kBlockSize, queries.end), keys},
                              [&](const Block& block, const BlockGradients& tiles) {
                                add(block.keys.begin - keys.begin, tiles.dscores);
                              });
        }
      }
    }
    store(patch);
  }

 private:
  // A summed query axis keeps its kBlockSize columns until the end, so that this loop vectorises.
  void add(int first_key, const cpu::Tile& dscores) {
    for (int j = 0; j < dscores.rows; ++j) {
      double* sum = sums_of(extents_.keys == 1 ? 0 : first_key + j);
      const float* term = cpu::row_of(dscores, j);
      for (int i = 0; i < dscores.columns; ++i) sum[i] += term[i];
    }
  }

  void store(const Block& patch) {
    const cpu::Tile rows = rows_.tile(size(patch.queries), size(patch.keys));
    for (int j = 0; j < rows.columns; ++j) {
      double* sum = sums_of(j);
      for (int i = 1; extents_.queries == 1 && i < kBlockSize; ++i) sum[0] += sum[i];
      for (int i = 0; i < rows.rows; ++i) cpu::row_of(rows, i)[j] = static_cast<float>(sum[i]);
    }
    const ScoreTensor& dbias = problem_.dbias;
    cpu::store({dbias.data, dbias.dtype,
                dbias.offset(patch.batch, patch.head, patch.queries.begin, patch.keys.begin),
                dbias.query_stride, dbias.key_stride},
               rows);
  }

  double* sums_of(int64_t key) { return &sums_[key * kBlockSize]; }

  const BackwardProblem& problem_;
  Extents extents_;
  ScoreGradients gradients_;
  std::vector<double> sums_ = std::vector<double>(size_t{kStripSize} * kBlockSize);  // [key][query]
  // A stride that is a power of two would crowd a column into few cache sets.
  cpu::TileBuffer rows_{kBlockSize, kStripSize + cpu::kLanes};
};

}  // namespace

void write_dbias(const BackwardProblem& problem, const cpu::Batch& batch, const RowNorms& norms,
                 int threads) {
  const auto& shape = problem.dbias_shape;
  if (std::ranges::count(shape, 0) > 0) return;
  const Extents extents{shape[0], shape[1], shape[2], shape[3]};
  std::vector<Sequence> sequences(batch.sequences.begin(), batch.sequences.end());
  std::ranges::sort(sequences, {}, &Sequence::batch);

  // Summing over queries leaves few patches, so those are narrow.
  const int width = extents.queries == 1 ? kBlockSize : kStripSize;
  const int64_t across = ceil_div(extents.keys, width),
                down = ceil_div(extents.queries, kBlockSize);
  const auto run_task = [&](BiasGradient& gradient, int64_t index) {
    const int64_t matrix = index / across / down;
    const Block patch{
        static_cast<int>(matrix / extents.heads), static_cast<int>(matrix % extents.heads),
        piece(static_cast<int>(index / across % down) * kBlockSize, kBlockSize, extents.queries),
        piece(static_cast<int>(index % across) * width, width, extents.keys)};
    if (extents.batch == 1) return gradient.run(patch, sequences);
    gradient.run(patch, std::ranges::equal_range(sequences, patch.batch, {}, &Sequence::batch));
  };
  cpu::parallel_for(
      threads, across * down * extents.heads * extents.batch,
      [&] { return BiasGradient(problem, norms, extents); }, run_task);
}

// dsinks: a sink is a key whose value is 0, so each row adds its weight times (dlse - out . dout).

namespace {

// One thread's tiles.
class SinkGradient {
 public:
  explicit SinkGradient(const BackwardProblem& problem) : problem_(problem) {}

  double sum(const Sequence& sequence, int head, Range queries, const RowNorm* norms) {
    const BackwardProblem& p = problem_;
    if (p.sinks[head] == kMinusInfinity) return 0;
    const int batch = sequence.batch, token = sequence.q_start + queries.begin;
    const cpu::Tile out = out_.tile(size(queries), p.value_dim);
    const cpu::Tile dout = dout_.tile(size(queries), p.value_dim);
    cpu::load(out, cpu::matrix_of(p.out, p.dtype, batch, token, head));
    cpu::load(dout, cpu::matrix_of(p.dout, p.dtype, batch, token, head));
    double total = 0;
    for (int i = 0; i < out.rows; ++i) {
      const double delta =
          kernels_.weighted_sum(cpu::row_of(dout, i), p.value_dim, cpu::row_of(out, i));
      const double dlse = p.dlse.data != nullptr ? *p.dlse.row<float>(batch, token + i, head) : 0;
      total += norms[queries.begin + i].sink_weight * (dlse - delta);
    }
    return total;
  }

 private:
  const BackwardProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  cpu::TileBuffer out_{kBlockSize, problem_.value_dim}, dout_{kBlockSize, problem_.value_dim};
};

}  // namespace

void write_dsinks(const BackwardProblem& problem, const cpu::Batch& batch, const RowNorms& norms,
                  int threads) {
  const int heads = problem.heads;
  const cpu::BatchTasks blocks(
      batch, [](const Sequence& sequence) { return ceil_div(sequence.q_length, kBlockSize); });
  std::vector<double> sums(blocks.size() * heads);  // [block][head]
  cpu::parallel_for(
      threads, std::ssize(sums), [&] { return SinkGradient(problem); },
      [&](SinkGradient& gradient, int64_t index) {
        const auto [sequence, block] = blocks[index / heads];
        const int first = static_cast<int>(block) * kBlockSize;
        const auto head = static_cast<int>(index % heads);
        sums[index] = gradient.sum(sequence, head, piece(first, kBlockSize, sequence.q_length),
                                   norms.of(sequence, head));
      });
  for (int head = 0; head < heads; ++head) {
    double total = 0;
    for (int64_t block = 0; block < blocks.size(); ++block) total += sums[block * heads + head];
    problem.dsinks[head] = static_cast<float>(total);
  }
}

}  // namespace fastattn::attention
