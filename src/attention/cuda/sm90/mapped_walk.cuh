// A walk over the tiles that a TileMap leaves. The producer finds them, and with each one tells the
// consumers the next, so that they can fetch its payload or bias a step ahead.
#pragma once

#include <type_traits>

#include "attention/cuda/common/tile_map.h"
#include "attention/cuda/common/walks.cuh"

namespace fastattn::attention {

// A streamed tile and its kind.
struct Step {
  static constexpr uint32_t kExists = 0x100, kTile = 0x200;
  uint32_t bits;

  [[nodiscard]] __device__ __forceinline__ bool exists() const { return bits != 0; }
  [[nodiscard]] __device__ __forceinline__ int tile() const {
    return static_cast<int>(bits / kTile);
  }
  [[nodiscard]] __device__ __forceinline__ bool has(TileKind flag) const {
    return (bits & flag) != 0;
  }
  // By a whole warp: see cuda::uniform().
  [[nodiscard]] __device__ __forceinline__ Step uniform() const {
    return {static_cast<uint32_t>(cuda::uniform(static_cast<int>(bits)))};
  }
};

// The producer's warp looks at 32 of a BandWalk's steps at a time.
template <bool kTransposed>
class TileScout {
 public:
  __device__ __forceinline__ explicit TileScout(Range steps) : window_(steps.begin - 32) {}

  static __device__ __forceinline__ int count(const TileMap& map, const Work& work, Range steps) {
    int own = 0;
#pragma unroll 1
    for (int step = steps.begin + lane_index(); step < steps.end; step += 32)
      own += kind(map, work, work.head, step) != 0 ? 1 : 0;
    return __reduce_add_sync(cuda::kAllLanes, own);
  }

  // `head` is the query's. Unless it `skips`, hidden tiles are steps too.
  __device__ __forceinline__ Step next(const TileMap& map, const Work& work, int head, int end,
                                       bool skips = true) {
    uint32_t left = __ballot_sync(cuda::kAllLanes, own_ != 0);
    while (left == 0) {
      if (window_ + 32 >= end) return {};
      window_ += 32;
      if (const int step = window_ + lane_index(); step < end) {
        const uint32_t found = kind(map, work, head, step);
        if (found != 0 || !skips) own_ = tile_of(step) * Step::kTile + Step::kExists + found;
      }
      left = __ballot_sync(cuda::kAllLanes, own_ != 0);
    }
    const int lane = __ffs(static_cast<int>(left)) - 1;
    const Step step{__shfl_sync(cuda::kAllLanes, own_, lane)};
    if (lane == lane_index()) own_ = 0;
    return step;
  }

 private:
  static __device__ __forceinline__ int tile_of(int step) { return kTransposed ? -step : step; }
  static __device__ __forceinline__ uint32_t kind(const TileMap& map, const Work& work, int head,
                                                  int step) {
    return map.kind(work.sequence.batch, head, kTransposed ? tile_of(step) : work.tile,
                    kTransposed ? work.tile : tile_of(step));
  }

  int window_;        // lane 0's step
  uint32_t own_ = 0;  // this lane's Step, until it is taken
};

// A Site, with what the map says of its tile.
template <bool kTransposed, int kOwned, int kStreamed>
struct MappedSite : Site {
  static constexpr int kPayloadBytes = kOwned * kStreamed / 8;
  using Words = std::conditional_t<(kStreamed > kCell), uint2, uint32_t>;

  const TileMap& map;
  Step step = {};

  __device__ __forceinline__ void enter(Step own) {
    step = own;
    column = own.tile() * kStreamed;
  }

  template <Features kFeatures>
  [[nodiscard]] __device__ __forceinline__ bool hides(Range clear, int columns) const {
    const uint32_t hiding = (kFeatures & kKeyBias) != 0 && map.biases_keys ? 0 : kHasPayload;
    return crosses(clear, columns) || (step.bits & (kAllCells | hiding)) != kAllCells;
  }

  // Starts to fetch what a later step will read.
  template <class Staged>
  __device__ __forceinline__ void fetch(const ForwardProblem& p, int its_head, Step later,
                                        Staged& staged) const {
    if (later.has(kHasPayload)) {
      const int bytes = map.biases_keys
                            ? (kTransposed ? row % kOwned * 4 : lane_index() * kStreamed / 8)
                            : words_offset();
      cuda::prefetch_line(payload(its_head, later) + bytes);
    }
    if (Staged::kExists && later.has(kReadsBias))
      staged.start(p, Site{sequence, its_head, row, 0}, later.tile() * kStreamed);
  }

  [[nodiscard]] __device__ __forceinline__ Visibility visibility(bool may_bias_keys) const {
    const int own = row % kOwned / kCell;
    const auto cell = [&](int other, uint32_t bits) {
      return (step.bits >> (kTransposed ? 2 * other + own : 2 * own + other) & 1) * bits;
    };
    const uint32_t cells = cell(0, 0xFFFF) | (kStreamed > kCell ? cell(1, 0xFFFF0000) : 0);
    if (!step.has(kHasPayload) || (may_bias_keys && map.biases_keys)) return {{cells, cells}};
    const Words words = *reinterpret_cast<const Words*>(payload(head, step) + words_offset());
    if constexpr (kStreamed > kCell) {
      return {{words.x & cells, words.y & cells}};
    } else {
      return {{words & cells, words >> 16 & cells}};
    }
  }

  // scores = factor * scores + the keys' bias
  __device__ __forceinline__ void add_key_bias(Fragment<kStreamed>& scores, float factor) const {
    const auto* bias = reinterpret_cast<const float*>(payload(head, step));
    if constexpr (kTransposed) {
      bias += row % kOwned + lane_row();
      const float own[2] = {bias[0], bias[8]};
#pragma unroll
      for (int i = 0; i < kStreamed / 2; ++i)
        scores.x[i] = fmaf(scores.x[i], factor, own[half_of(i)]);
    } else {
      for_each_column_value<kStreamed>(
          bias, [&](int i, float value) { scores.x[i] = fmaf(scores.x[i], factor, value); });
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ const uint8_t* payload(int its_head, Step at) const {
    const int owned = row / kOwned;
    const uint32_t index = map.kinds.index(
        sequence.batch, its_head, kTransposed ? at.tile() : owned, kTransposed ? owned : at.tile());
    return map.payloads + index * kPayloadBytes;
  }
  [[nodiscard]] __device__ __forceinline__ int words_offset() const {
    return (row % kOwned * 2 + lane_index()) * static_cast<int>(sizeof(Words));
  }
};

template <Features kFeatures, bool kTransposed, int kOwned, int kColumns>
struct MappedPlaces : TilePlaces<kTransposed, kColumns> {
  static constexpr bool kMayBiasKeys = (kFeatures & kKeyBias) != 0;

  const MappedSite<kTransposed, kOwned, kColumns>& mapped;
  bool crosses_band;

  [[nodiscard]] __device__ __forceinline__ bool reads_bias() const {
    return mapped.step.has(kReadsBias);
  }
  // The band also keeps the reads of other tensors in bounds.
  [[nodiscard]] __device__ __forceinline__ Visibility in_band(const Band& band) const {
    Visibility visible = mapped.visibility(kMayBiasKeys);
    if (crosses_band || ((kFeatures & kBiases) != 0 && reads_bias()) || (kFeatures & kMasks) != 0) {
      const Visibility inside = band_visibility<kTransposed, kColumns>(band, mapped);
      visible.rows[0] &= inside.rows[0], visible.rows[1] &= inside.rows[1];
    }
    return visible;
  }
  __device__ __forceinline__ void scale(Fragment<kColumns>& scores, float factor) const {
    if (kMayBiasKeys && mapped.map.biases_keys && mapped.step.has(kHasPayload)) {
      mapped.add_key_bias(scores, factor);
    } else {
      scores.scale(factor);
    }
  }
};

// As for a Site.
template <class T, Features kFeatures, bool kTransposed, int kOwned, int kColumns, class OnSlope,
          class Staged>
__device__ __forceinline__ void mask_scores(const ForwardProblem& p,
                                            const MappedSite<kTransposed, kOwned, kColumns>& site,
                                            Range clear, Fragment<kColumns>& scores,
                                            const OnSlope& on_slope, const Staged& staged) {
  apply_options<T, kFeatures>(p,
                              MappedPlaces<kFeatures, kTransposed, kOwned, kColumns>{
                                  {{}, site}, site, site.crosses(clear, kColumns)},
                              site.template hides<kFeatures>(clear, kColumns), scores, on_slope,
                              staged);
}

// The site of a warp's rows, for a kernel with these features.
template <Features kFeatures, bool kTransposed, int kOwned, int kStreamed, class Place>
__device__ __forceinline__ auto with_map(const Place& site, const TileMap& map) {
  if constexpr ((kFeatures & kMapped) != 0) {
    return MappedSite<kTransposed, kOwned, kStreamed>{site, map};
  } else {
    return site;
  }
}

}  // namespace fastattn::attention
