// The probabilities of a warp of the mma.sync backward kernel, which has several fragments of 16
// keys. It takes each branch once for all of them, since no other warp hides the wait.
#pragma once

#include "attention/cuda/common/score_gradient.cuh"
#include "attention/cuda/common/walks.cuh"

namespace fastattn::attention {

// Fragments that lie one below the other, as the places of a single one that has them side by side.
template <int kQueries, int kFragments>
struct StackedPlaces : UnmappedPlaces {
  static constexpr int kSize = Fragment<kQueries>::kSize;
  static constexpr int kBits = kQueries / 4;  // that a fragment has in a row of Visibility

  const Site (&sites)[kFragments];
  bool crosses_band;
  Visibility shown_keys;

  // The bits own(f) of each fragment, side by side.
  template <class Own>
  static __device__ __forceinline__ Visibility join(const Own& own) {
    Visibility all{};
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      const Visibility visible = own(f);
#pragma unroll
      for (int half = 0; half < 2; ++half)
        all.rows[half] |= visible.rows[half] % (1U << kBits) << f * kBits;
    }
    return all;
  }

  template <int kColumns>
  static __device__ __forceinline__ void scale(Fragment<kColumns>& scores, float factor) {
    if (factor != 1) scores.scale(factor);
  }

  [[nodiscard]] __device__ __forceinline__ TilePlaces<true, kQueries> part(int f) const {
    return {{}, sites[f]};
  }
  [[nodiscard]] __device__ __forceinline__ int batch() const { return lengths().batch; }
  [[nodiscard]] __device__ __forceinline__ const Sequence& lengths() const {
    return sites[0].sequence;
  }
  [[nodiscard]] __device__ __forceinline__ ScorePlace at(int i) const {
    ScorePlace place = part(0).at(i % kSize);
    place.key += i / kSize * 16;
    return place;
  }
  [[nodiscard]] __device__ __forceinline__ float distance(const Band& band, int i) const {
    return part(i / kSize).distance(band, i % kSize);
  }
  [[nodiscard]] __device__ __forceinline__ Visibility in_band(const Band& band) const {
    if (!crosses_band) return {{~0U, ~0U}};
    return join([&](int f) { return part(f).in_band(band); });
  }
  __device__ __forceinline__ void hide_keys(const Rows& /*mask*/, Visibility& visible) const {
    visible.rows[0] &= shown_keys.rows[0];
    visible.rows[1] &= shown_keys.rows[1];
  }
  template <class Element, class Body>
  __device__ __forceinline__ void read(const ScoreTensor& tensor, Visibility visible,
                                       const Body& body) const {
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      part(f).template read<Element>(tensor,
                                     {{visible.rows[0] >> f * kBits, visible.rows[1] >> f * kBits}},
                                     [&](int i, Element value) { body(f * kSize + i, value); });
    }
  }
};

template <class T, class Shape, Features kFeatures, int kFragments>
class WarpWeights {
 public:
  static constexpr int kQueries = Shape::kQueries;
  using Place = std::conditional_t<Shape::kGathers, GatheredSite, Site>;
  using Fragments = Fragment<kQueries>[kFragments];

  // For the keys from `row` of the block's tile.
  __device__ __forceinline__ WarpWeights(const ForwardProblem& p, const KeyWalk<Shape>& walk,
                                         const Sequence& sequence, int row)
      : p_(p), clear_{0, sequence.q_length} {
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      sites_[f] = walk.site(sequence, -1, row + 16 * f);
      const Range own = clear_queries(p.band, sequence, sites_[f].row);
      clear_ = {max(clear_.begin, own.begin), min(clear_.end, own.end)};
    }
    if constexpr (kHasOptions) {
      shown_keys_ = Places::join([&](int f) {
        Visibility visible{{~0U, ~0U}};
        if (p.has(kKeyMask)) apply_key_mask<true, kQueries>(p.key_mask, sites_[f], visible);
        return visible;
      });
    }
  }

  // Until the first move, its head is negative.
  [[nodiscard]] __device__ __forceinline__ const Place& site(int f) const { return sites_[f]; }

  __device__ __forceinline__ void move(const KeyWalk<Shape>& walk, int head, int tile) {
#pragma unroll
    for (Place& site : sites_) {
      site.head = head;
      walk.move(site, tile);
    }
  }

  // Turns the product K.Qt into the probabilities. `factors` become those times the cap's slope.
  __device__ __forceinline__ void recompute(const QueryStatistics<kQueries>& statistics,
                                            const LargeRows& large, Fragments& scores,
                                            Fragments& factors) const {
    bool is_plain = false;
    if constexpr (!kHasOptions && !Shape::kGathers)
      is_plain = !(sites_[0].crosses(clear_, kQueries) | large.any);
    if (!is_plain) {
      mask(scores, factors);
      if (large.any) [[unlikely]] {
#pragma unroll
        for (int f = 0; f < kFragments; ++f)
          normalise_large_rows(sites_[f], large, statistics, scores[f]);
      }
    }
    const float scale = score_unit<kFeatures>(p_) * cuda::kLog2E;
    for_each_column_value<kQueries>(statistics.lse, [&](int i, float lse) {
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        const float weight = cuda::fast_exp2(fmaf(scores[f].x[i], scale, -lse));
        scores[f].x[i] = weight;
        factors[f].x[i] = kHasOptions ? factors[f].x[i] * weight : weight;
      }
    });
  }

 private:
  using Places = StackedPlaces<kQueries, kFragments>;
  static constexpr bool kHasOptions = (kFeatures & ~Features{kDropout}) != 0;

  __device__ __forceinline__ void mask(Fragments& scores, Fragments& slopes) const {
    if constexpr (Shape::kGathers) {
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        mask_scores<T, kFeatures, true>(
            p_, sites_[f], clear_, scores[f], [](int, float) {}, NoStagedBias{});
      }
    } else {
      constexpr int kSize = Places::kSize;
      Fragment<kFragments * kQueries> all;
#pragma unroll
      for (int i = 0; i < all.kSize; ++i) {
        all.x[i] = scores[i / kSize].x[i % kSize];
        slopes[i / kSize].x[i % kSize] = 1;
      }
      const bool crosses = sites_[0].crosses(clear_, kQueries);
      apply_options<T, kFeatures>(
          p_, Places{{}, sites_, crosses, shown_keys_}, crosses, all,
          [&](int i, float slope) { slopes[i / kSize].x[i % kSize] = slope; }, NoStagedBias{});
#pragma unroll
      for (int f = 0; f < kFragments; ++f) scores[f] = all.template columns<kQueries>(f * kQueries);
    }
  }

  const ForwardProblem& p_;
  Place sites_[kFragments];
  Range clear_;  // the queries that see all of the keys
  Visibility shown_keys_{};
};

}  // namespace fastattn::attention
