// What happens to scores between the product and the exponential: the scale, the cap, the bias,
// ALiBi and the masks. Every GPU kernel calls apply_options().
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "attention/problem.h"
#include "cuda/ptx/fragment.cuh"

namespace fastattn::attention {

using cuda::column_of;
using cuda::Fragment;
using cuda::half_of;
using cuda::lane_column;
using cuda::lane_index;
using cuda::lane_row;

// One bit for each of a thread's elements, a word for each of its two rows.
struct Visibility {
  uint32_t rows[2];

  static __device__ __forceinline__ uint32_t bit(int i) { return 1U << (i / 4 * 2 + i % 2); }
  [[nodiscard]] __device__ __forceinline__ bool at(int i) const {
    return (rows[half_of(i)] & bit(i)) != 0;
  }
  __device__ __forceinline__ void clear(int i) { rows[half_of(i)] &= ~bit(i); }
  template <int kColumns>
  __device__ __forceinline__ void hide(Fragment<kColumns>& scores) const {
#pragma unroll
    for (int half = 0; half < std::min(kColumns / 2, 2); ++half) {
#pragma unroll
      for (int j = 0; j < ceil_div(kColumns, 4); ++j) {
        const int i = j / 2 * 4 + half * 2 + j % 2;
        if (!at(i)) scores.x[i] = -cuda::kInfinity;
      }
    }
  }
};

// Whether the scale is left to the exponential. A kernel with a single option gets only calls that
// have it.
template <Features kFeatures>
__device__ __forceinline__ bool scale_waits(const ForwardProblem& p) {
  return !scales_early(kFeatures) ||
         (!std::has_single_bit(kFeatures & ~Features{kMapped | kBiasGradient}) && p.scale_waits);
}

// The factor that apply_options() leaves to the exponential.
template <Features kFeatures>
__device__ __forceinline__ float score_unit(const ForwardProblem& p) {
  return scale_waits<kFeatures>(p) ? p.scale : 1.0F;
}

// The factor of an FP8 cache's values, for a query head.
template <Features kFeatures>
__device__ __forceinline__ float value_unit(const ForwardProblem& p, int head) {
  return uses<kFeatures>(p, kFloat8Cache) ? p.value_scale(head / p.group) : 1.0F;
}

// In range for any cap.
__device__ __forceinline__ float inverse_cap(const ForwardProblem& p) {
  return __fdividef(0.25F, 0.25F * p.softcap);
}

// -inf for a bias that hides its key. A comparison and a selection would crowd the integer unit.
__device__ __forceinline__ float with_infinity(float bias) {
  constexpr auto kLastVisible = std::bit_cast<float>(std::bit_cast<uint32_t>(kHiddenBias) - 1);
  return __fmaf_rd(__saturatef(kLastVisible - bias), std::numeric_limits<float>::lowest(), bias);
}

struct ScorePlace {
  int head, query, key;
};

// Asks shows(place) of each element that is still visible.
template <int kCount, class Places, class Shows>
__device__ __forceinline__ void hide_unless(const Places& places, Visibility& visible,
                                            const Shows& shows) {
  uint32_t first = visible.rows[0], second = visible.rows[1];
#pragma unroll 1
  for (int i = 0; i < kCount; ++i) {
    const uint32_t bit = Visibility::bit(i);
    if (((half_of(i) == 0 ? first : second) & bit) == 0 || shows(places.at(i))) continue;
    first &= half_of(i) == 0 ? ~bit : ~0U;
    second &= half_of(i) == 0 ? ~0U : ~bit;
  }
  visible = {{first, second}};
}

// The cap as it acts on scores that lack the scale: x becomes tanh(x * ratio) / ratio.
__device__ __forceinline__ float cap_ratio(const ForwardProblem& p) {
  return fminf(fabsf(p.scale) * inverse_cap(p), kMostCapRatio);
}

// Most scores lie far below the cap, where a polynomial serves. The other way takes two of the
// instructions that limit the exponentials too.
template <int kColumns>
__device__ __forceinline__ void cap_scores(float ratio, Fragment<kColumns>& scores) {
  // The polynomial's coefficients take the ratio in, unless its powers would leave fp32's range.
  const bool folds = cuda::SmallTanh::takes(ratio);
  const cuda::SmallTanh near(folds ? ratio : 1.0F);
  float largest[4] = {};
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) largest[i % 4] = fmaxf(largest[i % 4], fabsf(scores.x[i]));
  const bool any_far =
      !folds || fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3])) * ratio >
                    cuda::SmallTanh::kMost;
  if (kColumns >= 16 && !__any_sync(cuda::kAllLanes, any_far)) [[likely]] {
#pragma unroll
    for (float& score : scores.x) score = __fmul_rn(score, near.over_x(score));
    return;
  }
  const float rest = folds ? 1.0F : ratio, cap = cuda::fast_reciprocal(ratio);
#pragma unroll
  for (float& score : scores.x) {
    const float far = __fmul_rn(cap, cuda::large_tanh(score * ratio));
    const float close = __fmul_rn(score, near.over_x(__fmul_rn(score, rest)));
    score = fabsf(score * ratio) > cuda::SmallTanh::kMost ? far : close;
  }
}

// What places are like unless a TileMap has looked through the bias.
struct UnmappedPlaces {
  static __device__ __forceinline__ bool reads_bias() { return true; }
  template <int kColumns>
  static __device__ __forceinline__ void scale(Fragment<kColumns>& scores, float factor) {
    scores.scale(factor);
  }
};

// Stands in for a StagedBias.
struct NoStagedBias {
  static constexpr bool kExists = false;
  template <class Place>
  __device__ __forceinline__ void start(const ForwardProblem& /*p*/, const Place& /*site*/,
                                        int /*column*/) {}
};

// Leaves scores that are exponents once multiplied by score_unit(), and -inf for a hidden key. Each
// way through here rounds a score alike, so that every kernel gets the same bits. Under a cap,
// on_slope(i, x) gets its derivative.
//
// T is the call's type. `places` says where each element lies, as ScatteredPlaces does. Unless
// `crosses_band`, all of them are in_band(). They belong to one key head, and the last has the last
// key.
template <class T, Features kFeatures, class Places, int kColumns, class OnSlope, class Staged>
__device__ __forceinline__ void apply_options(const ForwardProblem& p, const Places& places,
                                              bool crosses_band, Fragment<kColumns>& scores,
                                              const OnSlope& on_slope, const Staged& staged) {
  const auto has = [&](Feature feature) { return uses<kFeatures>(p, feature); };
  if constexpr ((kFeatures & ~Features{kDropout | kChunkedBias | kMapped | kBiasGradient}) == 0) {
    if constexpr ((kFeatures & kChunkedBias) != 0) staged.add(scores, p.scale);
    if (crosses_band) places.in_band(p.band).hide(scores);
  } else {
    const bool is_biased =
        (kFeatures & kBiases) != 0 && p.bias.data != nullptr && places.reads_bias();
    const bool is_staged = Staged::kExists && is_biased && p.has(kChunkedBias);
    const bool reads_bias = is_biased && !is_staged;
    bool meets_drafts = false;
    if constexpr ((kFeatures & kDrafts) != 0) {
      meets_drafts = has(kDrafts) && places.at(kColumns / 2 - 1).key >=
                                         places.lengths().k_length - places.lengths().q_length;
    }
    bool hides = crosses_band || meets_drafts;
    hides |= has(kKeyMask) || has(kMask) || has(kBlockMask);
    Visibility visible{};
    if (hides || reads_bias) visible = places.in_band(p.band);
    if (has(kKeyMask)) places.hide_keys(p.key_mask, visible);
    if (has(kMask)) {
      places.template read<uint8_t>(p.mask, visible, [&](int i, uint8_t value) {
        if (value == 0) visible.clear(i);
      });
    }
    if (has(kBlockMask)) {
      hide_unless<kColumns / 2>(places, visible, [&](ScorePlace at) {
        return p.block_mask.shows(places.batch(), at.head, at.query, at.key);
      });
    }
    if (meets_drafts) {
      hide_unless<kColumns / 2>(places, visible, [&](ScorePlace at) {
        return p.draft_shows(places.lengths(), at.query, at.key);
      });
    }
    if (has(kFloat8Cache)) scores.scale(p.key_scale(places.at(0).head / p.group));

    float factor = scale_waits<kFeatures>(p) ? 1.0F : p.scale;
    if (has(kSoftcap)) {
      if constexpr (std::is_same_v<T, float>) {
#pragma unroll
        for (int i = 0; i < kColumns / 2; ++i) {
          scores.x[i] = tanhf(scores.x[i] * p.scale / p.softcap);
          on_slope(i, fmaf(-scores.x[i], scores.x[i], 1));
        }
        factor = p.softcap;
      } else {
        const float ratio = cap_ratio(p);
        cap_scores(ratio, scores);
#pragma unroll
        for (int i = 0; i < kColumns / 2; ++i) {
          const float tanh = scores.x[i] * ratio;
          on_slope(i, __saturatef(fmaf(-tanh, tanh, 1)));
        }
        if (!scale_waits<kFeatures>(p) && ratio == kMostCapRatio)
          factor = copysignf(p.softcap * ratio, p.scale);
      }
    }
    const auto add = [&](int i, auto element) {
      scores.x[i] = fmaf(scores.x[i], factor, with_infinity(static_cast<float>(element)));
    };
    if (is_staged) {
      if constexpr (Staged::kExists) staged.add(scores, factor);
    } else if (!reads_bias) {
      places.scale(scores, factor);
    } else if (p.bias.dtype == FASTATTN_DTYPE_FLOAT32) {
      places.template read<float>(p.bias, visible, add);
    } else {
      places.template read<T>(p.bias, visible, add);
    }
    if (has(kAlibi)) {
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) {
        const float slope = *p.alibi.row<float>(places.batch(), 0, places.at(i).head);
        scores.x[i] = fmaf(-slope, places.distance(p.band, i), scores.x[i]);
      }
    }
    if (hides) visible.hide(scores);
  }
}

// kCount scores of a sequence, of which element i lies at locate(i).
template <int kCount, class Locate>
struct ScatteredPlaces : UnmappedPlaces {
  const Sequence& sequence;
  const Locate& locate;

  [[nodiscard]] __device__ __forceinline__ int batch() const { return sequence.batch; }
  [[nodiscard]] __device__ __forceinline__ const Sequence& lengths() const { return sequence; }
  [[nodiscard]] __device__ __forceinline__ ScorePlace at(int i) const { return locate(i); }
  // From the diagonal.
  [[nodiscard]] __device__ __forceinline__ float distance(const Band& band, int i) const {
    return static_cast<float>(abs(locate(i).query + band.shift(sequence) - locate(i).key));
  }
  // Those within the lengths and the band.
  [[nodiscard]] __device__ __forceinline__ Visibility in_band(const Band& band) const {
    Visibility visible{};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const ScorePlace at = locate(i);
      const Range seen = band.keys(sequence, at.query, at.query);
      if (at.query < sequence.q_length && at.key >= seen.begin && at.key < seen.end)
        visible.rows[half_of(i)] |= Visibility::bit(i);
    }
    return visible;
  }
  __device__ __forceinline__ void hide_keys(const Rows& mask, Visibility& visible) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (visible.at(i) && *mask.row<uint8_t>(batch(), sequence.k_start + locate(i).key, 0) == 0)
        visible.clear(i);
    }
  }
  // Calls body(i, value) for each element, with 0 for those that are not visible. It reads only the
  // others, so it stays in bounds.
  template <class Element, class Body>
  __device__ __forceinline__ void read(const ScoreTensor& tensor, Visibility visible,
                                       const Body& body) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const ScorePlace at = locate(i);
      const int64_t offset = tensor.offset(batch(), at.head, at.query, at.key);
      body(i, visible.at(i) ? static_cast<const Element*>(tensor.data)[offset] : Element{});
    }
  }
};

template <class T, Features kFeatures, int kColumns, class Locate, class OnSlope>
__device__ __forceinline__ void mask_scattered_scores(const ForwardProblem& p,
                                                      const Sequence& sequence,
                                                      const Locate& locate,
                                                      Fragment<kColumns>& scores,
                                                      const OnSlope& on_slope) {
  apply_options<T, kFeatures>(p, ScatteredPlaces<kColumns / 2, Locate>{{}, sequence, locate}, true,
                              scores, on_slope, NoStagedBias{});
}

}  // namespace fastattn::attention
