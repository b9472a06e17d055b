// Which calls go to the split-K kernel, and how their keys are split.
#include <algorithm>

#include "attention/cuda/common/prepare.h"
#include "attention/cuda/common/tile_map.h"
#include "attention/cuda/decode/decode.h"
#include "attention/cuda/decode/own_lengths.h"
#include "attention/cuda/decode/splits.h"
#include "attention/cuda/kernels.h"

namespace fastattn::attention {
namespace {

// Up to the first, the forward kernels' tiles are nearly empty. Up to the second, they may be few.
constexpr int kFewQueries = 16, kMostQueries = 256;
// Times are estimated in steps of a full card. These are those of a block's start and end, and of
// the merge.
constexpr int kBlockSteps = 2, kMergeSteps = 3;
constexpr int kFewestSteps = 2, kMostWaves = 4;
// The steps that a forward kernel takes in the time of one of these.
constexpr int kForwardLead = 2;
// The splits' results may take this many floats for each multiprocessor.
constexpr int64_t kPartialFloats = 16384;

int most_splits(const ForwardProblem& p, int keys) {
  return std::max(ceil_div(keys, kFewestSteps * split_keys(padded_dim(p))), 1);
}

// Rows of results that the workspace holds. It never shrinks as an extent grows.
int64_t partial_rows(const ForwardProblem& p) {
  const int64_t room = p.multiprocessors * kPartialFloats / p.value_dim;
  const int splits = most_splits(p, p.keys.max_length);
  const int64_t rows = int64_t{p.batch} * p.heads * std::min(p.queries.max_length, kMostQueries);
  return splits > 1 ? std::min(std::min(rows, room) * splits, room) : 0;
}

int count_seen_keys(const ForwardProblem& p) {
  const Range seen = p.seen_keys({0, 0, p.queries.max_length, 0, p.keys.max_length});
  return std::max(seen.end - seen.begin, 1);
}

int64_t resident_blocks(const ForwardProblem& p, const Splits& splits) {
  return int64_t{p.multiprocessors} * split_resident(padded_dim(p), splits.tile_rows);
}

// If all but `busy` of the batch's sequences are so short that they take no steps.
int64_t split_time(const ForwardProblem& p, const Splits& splits, int busy) {
  const int64_t each = int64_t{p.kv_heads} * splits.row_tiles * splits.count;
  const int64_t room = resident_blocks(p, splits);
  return ceil_div(busy * each, room) * splits.steps + ceil_div(p.batch * each, room) * kBlockSteps +
         (splits.count > 1 ? kMergeSteps : 0);
}

// Tries the counts of splits that fill the card a whole number of times.
Splits choose_splits(const ForwardProblem& p) {
  const int keys = count_seen_keys(p), tiles = ceil_div(keys, split_keys(padded_dim(p)));
  const int rows = p.queries.max_length * p.group;
  const int tile_rows = rows <= kThinRows ? kThinRows : kTallRows;
  Splits best{rows, tile_rows, ceil_div(rows, tile_rows), 1, tiles};
  const int64_t most = std::clamp<int64_t>(partial_rows(p) / (int64_t{p.batch} * p.kv_heads * rows),
                                           1, most_splits(p, keys));
  // Where lengths differ, the longest sequences may be all that keeps the card busy.
  const int busy = p.keys.table != nullptr ? ceil_div(p.batch, kMostWaves) : p.batch;
  const int64_t blocks = int64_t{busy} * p.kv_heads * best.row_tiles;
  for (int waves = 1; waves <= kMostWaves; ++waves) {
    const int64_t wanted = std::clamp<int64_t>(waves * resident_blocks(p, best) / blocks, 1, most);
    Splits other = best;
    other.steps = ceil_div(tiles, static_cast<int>(wanted));
    other.count = ceil_div(tiles, other.steps);
    if (split_time(p, other, busy) < split_time(p, best, busy)) best = other;
  }
  return best;
}

// A forward kernel has room for 128 queries of one head on each multiprocessor. It loses its lead
// where few queries have a mask or a bias that must be read an element at a time.
int64_t forward_time(const ForwardProblem& p) {
  const int64_t tiles = int64_t{p.batch} * p.heads * ceil_div(p.queries.max_length, 128);
  const int steps = ceil_div(count_seen_keys(p), split_keys(padded_dim(p)));
  const bool is_slow = (p.has(kMask) || p.has(kOtherBias)) && !has_key_bias(p) &&
                       p.queries.max_length < p.keys.max_length;
  return ceil_div<int64_t>(tiles, p.multiprocessors) * (steps + kBlockSteps) /
         (is_slow ? 1 : kForwardLead);
}

bool is_same_for_heads(const ForwardProblem& p, const ScoreTensor& tensor) {
  return p.group == 1 || tensor.head_stride == 0;
}

// A hidden block may hold NaN, so none of its keys may enter a product.
bool hides_whole_steps(const ForwardProblem& p, const BlockMask& mask) {
  return is_same_for_heads(p, mask.blocks) && p.queries.max_length <= mask.queries &&
         mask.keys % split_keys(padded_dim(p)) == 0;
}

// Moves the masks out of the problem. The bias stays, since it also adds to the scores.
KeyMasks take_key_masks(ForwardProblem& p) {
  const auto is_by_key = [&](const ScoreTensor& tensor) {
    return is_same_for_heads(p, tensor) && (tensor.query_stride == 0 || p.queries.max_length == 1);
  };
  KeyMasks masks{};
  std::swap(masks.key_mask, p.key_mask);
  std::swap(masks.block_mask, p.block_mask);
  if (is_by_key(p.mask)) std::swap(masks.mask, p.mask);
  if (is_by_key(p.bias)) masks.bias = p.bias;
  masks.any = masks.key_mask.data != nullptr || masks.mask.data != nullptr ||
              masks.bias.data != nullptr || masks.block_mask.exists();
  return masks;
}

struct Buffers {
  TiledSchedule sequences;
  float *out, *totals;
};

Buffers take_buffers(const ForwardProblem& p, WorkspaceCutter& cutter) {
  const Tiling whole_sequences{.axis = Axis::kQueries, .tile = kMostQueries, .heads = 1};
  const int64_t rows = partial_rows(p);
  return {make_schedule(p.layout(), whole_sequences, cutter),
          cutter.take<float>(rows * p.value_dim), cutter.take<float>(2 * rows)};
}

const char* decline_kind(const ForwardProblem& p) {
  if (p.batch_invariant) return "the split depends on the batch";
  return decline_plan(p, padded_dim(p));
}

}  // namespace

const char* SplitDecode::decline_paged(const ForwardProblem& p) {
  if (p.queries.max_length > kFewQueries) return "there may be many queries";
  if (int64_t{p.queries.max_length} * p.group <= kThinRows)
    return "a warp takes all of a key head's rows";
  if (const char* reason = decline_kind(p)) return reason;
  return decline_tensors(p, Tma::kNothing);
}

const char* SplitDecode::decline_unpaged(const ForwardProblem& p) {
  if (p.pages.page_size > 0) return "the keys are paged";
  if (p.queries.max_length > kMostQueries) return "there may be many queries";
  if (const char* reason = decline_kind(p)) return reason;
  if (const char* reason = decline_tensors(p, Tma::kNothing)) return reason;
  if (p.dropout.enabled) return "the kernel has no dropout";
  if (p.block_mask.exists() && !hides_whole_steps(p, p.block_mask))
    return "the block mask does not hide whole tiles from all of a key head's rows";
  if (p.queries.max_length > kFewQueries &&
      split_time(p, choose_splits(p), p.batch) >= forward_time(p))
    return "the queries fill the card well enough";
  return nullptr;
}

uint64_t SplitDecode::workspace_size(const ForwardProblem& problem) {
  if (decline_kind(problem) != nullptr) return 0;
  WorkspaceCutter cutter(nullptr);
  take_buffers(problem, cutter);
  return cutter.bytes();
}

void SplitDecode::launch(const ForwardProblem& problem, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const Splits splits = choose_splits(problem);
  const bool own_lengths = reads_own_lengths(
      problem, int64_t{problem.batch} * problem.kv_heads * splits.row_tiles * splits.count,
      resident_blocks(problem, splits));
  const ForwardProblem scheduled = own_lengths ? without_lengths(problem) : problem;
  const Buffers buffers = take_buffers(scheduled, cutter);
  SplitParams params{problem,        {},   buffers.sequences.schedule, splits, buffers.out,
                     buffers.totals, false};
  params.masks = take_key_masks(params.problem);
  params.has_options = params.problem.features() != kPlain;
  params.problem.scale_waits |= !params.has_options && problem.pages.page_size > 0;
  const bool prepared = prepare_forward(scheduled, {buffers.sequences}, launch);
  launch_splits(params, prepared && launch.overlaps, launch);
  if (own_lengths) return report_bad_pages_and_lengths(problem, launch);
  if (problem.pages.page_size > 0) report_bad_pages(problem, launch);
}

}  // namespace fastattn::attention
