#include "attention/cuda/common/group_split.h"

#include <algorithm>
#include <cmath>

namespace fastattn::attention {
namespace {

// Rows of dk that the workspace has for the parts. More would make enough blocks without a split.
int64_t most_rows(const BackwardProblem& p) {
  constexpr int64_t kRowsEach = 512;  // for each multiprocessor
  return std::min(p.keys.total_rows(p.batch) * p.heads, kRowsEach * p.multiprocessors);
}

constexpr int32_t kMostParts = 64;

// In the time that a block takes for one query.
constexpr double kTileCost = 200;   // to load a tile of keys, and to send its results
constexpr double kPartCost = 120;   // to read those again
constexpr double kSplitCost = 100;  // of the call

}  // namespace

int32_t count_group_parts(const BackwardProblem& p, int queries, int keys, int resident) {
  const int64_t rows = p.keys.total_rows(p.batch) * p.kv_heads;
  if (p.group <= 1 || rows == 0 || p.gather != nullptr) return 1;
  const auto mean_length = [&](const SequenceAxis& axis) {
    return static_cast<int32_t>(
        std::min<int64_t>(ceil_div<int64_t>(axis.total_rows(p.batch), p.batch), axis.max_length));
  };
  const double tiles = double{1} * p.batch * p.kv_heads * ceil_div(mean_length(p.keys), keys);
  const double room = double{1} * p.multiprocessors * resident;
  // The most queries that a tile streams. A mask of queries and keys is most often causal.
  const int64_t span = int64_t{p.band.left} + p.band.right + keys;
  const auto longest = static_cast<double>(
      round_up<int64_t>(std::min<int64_t>(mean_length(p.queries), span), queries));
  const bool is_triangular = (p.band.bounded() && span >= Band::kUnbounded) || p.mask_axes.query;
  const bool is_uneven = is_triangular || p.layout().has_tables() || (p.features() & kMasks) != 0;

  const auto time = [&](int32_t parts) {
    const double heads = static_cast<double>(p.group) / parts, waves = tiles * parts / room;
    const double slowest = std::ceil(heads) * longest + kTileCost;
    const double mean = heads * (is_triangular ? (longest + queries) / 2 : longest) + kTileCost;
    // Unequal parts come in no order of cost, so the slowest may start late.
    const double late = p.group % parts != 0 && waves > 1 ? slowest : mean;
    return (is_uneven || p.group % parts != 0 ? std::max(slowest, waves * mean + late / 2)
                                              : std::ceil(waves) * mean) +
           (parts > 1 ? kSplitCost + waves * kPartCost : 0);
  };
  const int32_t most = std::min({p.group, kMostParts, INT32_MAX / p.heads});
  int32_t best = 1;
  for (int32_t parts = 2; parts <= most && rows * parts <= most_rows(p); ++parts) {
    if (time(parts) < time(best)) best = parts;
  }
  return best;
}

BackwardProblem split_groups(const BackwardProblem& problem, int32_t parts,
                             WorkspaceCutter& cutter) {
  BackwardProblem split = problem;
  split.kv_heads *= parts;
  split.group /= parts;  // the fewest
  // The room is taken whatever the parts, or the workspace would shrink as key heads are added.
  const auto take = [&](Rows& rows, int32_t width) {
    void* const data = cutter.take<uint16_t>(most_rows(problem) * width);
    const int64_t token_stride = int64_t{split.kv_heads} * width;
    if (parts > 1)
      rows = {data, split.keys.ragged ? 0 : split.keys.extent * token_stride, token_stride, width,
              1};
  };
  take(split.dk, split.head_dim);
  take(split.dv, split.value_dim);
  return split;
}

}  // namespace fastattn::attention
