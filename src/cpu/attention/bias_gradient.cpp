// dbias: a task owns a patch of it, and computes again every score that falls on that patch.
#include <algorithm>
#include <span>
#include <vector>

#include "cpu/attention/option_gradients.h"
#include "cpu/attention/score_gradients.h"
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

}  // namespace fastattn::attention
