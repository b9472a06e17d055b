// Masking a fragment of scores whose columns were gathered from a block layout.
#pragma once

#include "attention/cuda/common/scores.cuh"

namespace fastattn::attention {

// As Site. Each four lanes hold one slot of the columns, so that a ballot is a row of Visibility.
struct GatheredSite {
  Sequence sequence;
  int head, row;
  int member;  // of the group
  ListedSlot slot;
  int listed;  // the first column's place in the head's list

  [[nodiscard]] __device__ __forceinline__ int column_at(int offset) const {
    return __shfl_sync(cuda::kAllLanes, slot.start, offset / 4);
  }
  [[nodiscard]] __device__ __forceinline__ int listed_at(int offset) const {
    return listed + offset / kSlot;
  }
};

// The bits of this thread's eight elements in the square of 16 x 16 scores from `column`.
template <bool kTransposed>
__device__ __forceinline__ Visibility square_visibility(const ForwardProblem& p,
                                                        const GatheredSite& site, int column,
                                                        bool partial) {
  // A lane looks up one query and eight keys.
  const int query = (kTransposed ? column : site.row) + lane_index() % 16;
  const int key = (kTransposed ? site.row : column) + lane_index() / 16 * 8;
  const int end = query < site.sequence.q_length ? p.band.keys(site.sequence, query, query).end : 0;
  uint32_t keys = (1U << min(max(end - key, 0), 8)) - 1;
  if (partial) keys &= p.sparsity.visible_keys(site.head, query, key);

  Visibility visible{};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = lane_row() + 8 * half_of(i), own = lane_column() + column_of(i);
    const int i_query = kTransposed ? own : row, i_key = kTransposed ? row : own;
    const uint32_t bits = __shfl_sync(cuda::kAllLanes, keys, i_query + i_key / 8 * 16);
    visible.rows[half_of(i)] |= (bits >> i_key % 8 & 1) * Visibility::bit(i);
  }
  return visible;
}

// As for a Site.
template <class T, Features kFeatures, bool kTransposed, int kColumns, class OnSlope>
__device__ __forceinline__ void mask_scores(const ForwardProblem& p, const GatheredSite& site,
                                            Range /*clear*/, Fragment<kColumns>& scores,
                                            const OnSlope& /*on_slope*/, NoStagedBias /*staged*/) {
  static_assert(!scales_early(kFeatures));
  const Sequence& sequence = site.sequence;
  const int query = kTransposed ? site.slot.start : site.row,
            key = kTransposed ? site.row : site.slot.start;
  const bool present = (site.slot.present >> site.member & 1) != 0,
             partial = (site.slot.partial >> site.member & 1) != 0;
  const bool inside = key + kSlot <= p.band.keys(sequence, query, query).end &&
                      (!kTransposed || query + kSlot <= sequence.q_length);
  const uint32_t whole = __ballot_sync(cuda::kAllLanes, present && !partial && inside);
  if (whole == cuda::kAllLanes) return;

  constexpr uint32_t kFirstLanes = 0x11111111 >> (32 - kColumns / 4);
  const bool seen = present && key < p.band.keys(sequence, query, query + kSlot - 1).end;
  const uint32_t partials = __ballot_sync(cuda::kAllLanes, partial);
  Visibility visible{{whole, whole}};
#pragma unroll 1
  for (uint32_t mixed = __ballot_sync(cuda::kAllLanes, seen) & ~whole & kFirstLanes; mixed != 0;
       mixed &= mixed - 1) {
    const int bit = __ffs(static_cast<int>(mixed)) - 1;
    const Visibility square = square_visibility<kTransposed>(p, site, site.column_at(4 * bit),
                                                             (partials >> bit & 1) != 0);
    visible.rows[0] |= square.rows[0] << bit;
    visible.rows[1] |= square.rows[1] << bit;
  }
  visible.hide(scores);
}

}  // namespace fastattn::attention
