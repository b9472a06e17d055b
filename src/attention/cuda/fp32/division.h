// How the float32 kernels divide a call among blocks.
//
// A block owns 64 queries or keys, 16 to a warp, and streams the other side in steps of 32. Where
// those tiles would not fill the card, several blocks split a tile's steps (split-K). Each leaves
// its sums in the workspace, and a second kernel adds them in a fixed order.
#pragma once

#include <cstdint>

#include "attention/cuda/common/prepare.h"

namespace fastattn::attention::fp32 {

inline constexpr int kWarps = 4, kThreads = 32 * kWarps;
inline constexpr int kOwned = 16 * kWarps, kStreamed = 32;

// A row's softmax over some keys: the sum of exp(score - peak).
struct alignas(8) RowWeight {
  float peak, total;
};

// A slot is one split of one ticket.
struct Division {
  Schedule schedule;
  int32_t splits;
  int32_t results;      // out, or dq, or dk and dv
  int32_t features[2];  // of each of those
  int32_t pitch;        // the larger of the two
  float* sums;          // [slots][results][kOwned][pitch], if there are several splits
  RowWeight* weights;   // [slots][kOwned], likewise; forward only

  [[nodiscard]] int64_t slots() const { return int64_t{schedule.tickets} * splits; }
  [[nodiscard]] FASTATTN_PORTABLE float* sums_of(int64_t slot, int result, int row) const {
    return sums + ((slot * results + result) * kOwned + row) * pitch;
  }
};

enum class Result : uint8_t { kOut, kDq, kDkDv };

struct DividedTiles {
  TiledSchedule tiles;
  Division division;
};

// A multiprocessor holds the blocks of `resident` slots.
DividedTiles divide(const ForwardProblem& problem, Result result, int resident,
                    WorkspaceCutter& cutter);

// Writes the results, and in forward lse, from the splits' sums. With one split it does nothing.
void combine_splits(const ForwardProblem& problem, const Division& division, const Rows& first,
                    const Rows& second, void* stream);

}  // namespace fastattn::attention::fp32
