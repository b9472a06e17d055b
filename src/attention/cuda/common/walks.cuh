// Where a tuned kernel's tiles come from. A block owns a tile of queries, or if transposed of keys,
// and takes steps through tiles of the other side. An offset counts tokens within a tile, and is a
// multiple of 16.
#pragma once

#include <type_traits>

#include "attention/cuda/common/gathered_scores.cuh"
#include "attention/cuda/common/prepare.h"
#include "cuda/ptx/chunk.cuh"

namespace fastattn::attention {

// Tiles of neighbouring tokens, as far as the band reaches. Queries are streamed from last to
// first, so that under a causal mask every tile of keys starts with the same ones.
template <bool kTransposed, int kOwned, int kStreamed>
class BandWalk {
 public:
  __device__ __forceinline__ BandWalk(const ForwardProblem& p, const GatherTable& /*table*/,
                                      const Work& work)
      : steps(steps_over(kTransposed ? query_tiles<kStreamed, kOwned>(p.band, work)
                                     : key_tiles<kOwned, kStreamed>(p.band, work))),
        first_(work.tile * kOwned) {}

  static __device__ __forceinline__ Range steps_over(Range tiles) {
    return kTransposed ? Range{1 - tiles.end, 1 - tiles.begin} : tiles;
  }
  static __device__ __forceinline__ int column(int step) {
    return step * (kTransposed ? -kStreamed : kStreamed);
  }

  // Neighbouring tokens in a tile of `tokens`.
  static __device__ __forceinline__ int run(const ForwardProblem& /*p*/, int tokens) {
    return tokens;
  }
  [[nodiscard]] __device__ __forceinline__ int owned(int offset) const { return first_ + offset; }
  [[nodiscard]] __device__ __forceinline__ int streamed(int /*head*/, int step, int offset) const {
    return column(step) + offset;
  }
  __device__ __forceinline__ void prefetch(int /*head*/, int /*step*/) const {}

  // A warp's fragments: first its rows, and then each step's columns.
  [[nodiscard]] __device__ __forceinline__ Site site(const Sequence& sequence, int head,
                                                     int offset) const {
    return {sequence, head, owned(offset), 0};
  }
  __device__ __forceinline__ void move(Site& site, int step) const { site.column = column(step); }

  // By a whole warp: see cuda::uniform().
  __device__ __forceinline__ void make_uniform() {
    steps = {cuda::uniform(steps.begin), cuda::uniform(steps.end)};
    first_ = cuda::uniform(first_);
  }

  Range steps;

 private:
  int first_;
};

// The groups and lists of a block layout.
template <bool kTransposed, int kOwned, int kStreamed>
class GatherWalk {
 public:
  static constexpr int kSlots = kStreamed / kSlot;
  static_assert(kListMultiple % kSlots == 0 && kOwned <= kMostMembers * kSlot);

  __device__ __forceinline__ GatherWalk(const ForwardProblem& p, const GatherTable& table,
                                        const Work& work)
      : table_(table),
        group_(table.group(kTransposed ? work.head * p.group : work.head, work.tile)),
        first_(group_.first) {
    steps = {0, ceil_div(group_.count, kSlots)};
  }

  static __device__ __forceinline__ int run(const ForwardProblem& p, int /*tokens*/) {
    return gathered_run(p.sparsity.layout.size());
  }
  [[nodiscard]] __device__ __forceinline__ int owned(int offset) const {
    return group_.members[offset / kSlot];
  }
  [[nodiscard]] __device__ __forceinline__ int streamed(int head, int step, int offset) const {
    return slots(head, step)[offset / kSlot].start;
  }
  __device__ __forceinline__ void prefetch(int head, int step) const {
    cuda::prefetch_line(slots(head, step));
  }

  [[nodiscard]] __device__ __forceinline__ GatheredSite site(const Sequence& sequence, int head,
                                                             int offset) const {
    return {sequence, head, owned(offset), offset / kSlot, {}, 0};
  }
  __device__ __forceinline__ void move(GatheredSite& site, int step) const {
    site.slot = slots(site.head, step)[lane_index() / 4 % kSlots];
    site.listed = listed(step);
  }

  // The place of a step's first slot in a head's list.
  [[nodiscard]] __device__ __forceinline__ int listed(int step) const {
    return first_ + step * kSlots;
  }
  [[nodiscard]] __device__ __forceinline__ const ListedSlot* slots(int head, int step) const {
    return table_.list(head) + listed(step);
  }

  __device__ __forceinline__ void make_uniform() {
    steps.end = cuda::uniform(steps.end);
    first_ = cuda::uniform(first_);
  }

  Range steps;

 private:
  const GatherTable& table_;
  const SlotGroup& group_;
  int first_;
};

template <class Shape>
using QueryWalk =
    std::conditional_t<Shape::kGathers, GatherWalk<false, Shape::kQueries, Shape::kKeys>,
                       BandWalk<false, Shape::kQueries, Shape::kKeys>>;
template <class Shape>
using KeyWalk = std::conditional_t<Shape::kGathers, GatherWalk<true, Shape::kKeys, Shape::kQueries>,
                                   BandWalk<true, Shape::kKeys, Shape::kQueries>>;

// The block starts to copy a tile of `rows`, whose 16 from each offset are at token(offset).
template <int kThreads, class Shape, class Shared, class T, class Token>
__device__ __forceinline__ void load_walked_tile(Shared& tile, const cuda::GlobalTile<T>& rows,
                                                 const Token& token) {
  if constexpr (Shape::kGathers) {
    cuda::gather_tile_async<kThreads>(tile, rows, token);
  } else {
    cuda::load_tile_async<kThreads>(tile, rows.from(token(0), 0));
  }
}

}  // namespace fastattn::attention
