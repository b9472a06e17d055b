// The tile shapes that the tuned kernels are built for.
#pragma once

#include <array>
#include <bit>
#include <optional>

#include "attention/cuda/common/bias_sums.h"
#include "attention/cuda/common/tile_map.h"
#include "attention/problem.h"

namespace fastattn::attention {

// The sets of features that kernels are built with.
inline constexpr Features kMappedSoftcap = kMapped | kSoftcap, kMappedKeyBias = kMapped | kKeyBias,
                          kMappedBias = kMappedKeyBias | kBiases | kDropout | kBiasGradient,
                          kMappedFull = kMappedKeyBias | kAllFeatures;
template <Features... kFeatures>
inline constexpr std::array<Features, sizeof...(kFeatures)> kBuilt{kFeatures...};

// The keys that forward sums in one accumulator: see for_each_key_tile().
inline constexpr int kKeysInPart = 16384;

// A shape also has kDim, to which smaller heads are padded, and its tile's kQueries and kKeys.
struct TileShape {
  static constexpr int kStages = 1;    // buffers for K and for V
  static constexpr int kResident = 1;  // blocks on a multiprocessor
  // From the fastest. A shape with few has no registers or shared memory for the others.
  static constexpr auto kInstances = kBuilt<kPlain, kDropout, kAllFeatures>;
  static constexpr bool kGathers = false, kTakesSequences = false, kSelfContained = false;
  static constexpr bool kCopiesKeys = false;  // on Hopper: row by row, in place of TMA
};

// That of v and out is kDim, unless the shape has its own.
template <class Shape>
inline constexpr int kValueDimOf = Shape::kDim;
template <class Shape>
  requires(Shape::kValueDim > 0)
inline constexpr int kValueDimOf<Shape> = Shape::kValueDim;

template <class Shape>
inline constexpr bool kHasMaps = (Shape::kInstances.back() & kMapped) != 0;

// The features of the shape's kernel for this call, if it has one.
template <class Shape, class Problem>
std::optional<Features> instance_for(const Problem& p) {
  Features needed = p.features();
  if (kHasMaps<Shape> && has_tile_map(p, {Shape::kQueries, Shape::kKeys})) {
    needed = (needed & ~kMasks) | kMapped;
    if (has_key_bias(p)) needed = (needed & ~kBiases) | kKeyBias;
  }
  if constexpr (kHasMaps<Shape> && Shape::kDim <= 128 && std::is_same_v<Problem, BackwardProblem>) {
    if ((needed & ~kMappedBias) == 0 && suits_bias_sink(p)) needed |= kBiasGradient;
  }
  // Forward streams a lone bias by TMA, which needs rising rows.
  if (std::is_same_v<Problem, ForwardProblem> && needed == kChunkedBias && p.bias.query_stride <= 0)
    needed |= kOtherBias;
  if (p.pages.page_size > 0 || p.value_dim != p.head_dim)
    needed |= Shape::kInstances.back() & kAnyRows;
  for (const Features built : Shape::kInstances) {
    const Features options = built & kOptions;
    if ((needed & ~built) == 0 && (!std::has_single_bit(options) || (needed & options) != 0))
      return built;
  }
  return std::nullopt;
}

// The same tiles, gathered from a block layout.
template <class Shape>
struct Gathered : Shape {
  static constexpr auto kInstances = kBuilt<kPlain, kDropout>;
  static constexpr bool kGathers = true, kTakesSequences = false;
};

// The same tiles, for the paged calls that TMA cannot serve or that have options of their own.
template <class Shape>
struct Copied : Shape {
  static constexpr auto kInstances = kBuilt<kPlain, kPagedFeatures>;
  static constexpr bool kCopiesKeys = true;
};

// The same tiles, for a backward kernel in which one block may take all of a sequence's keys. The
// code for that would cost long sequences a few percent.
template <class Shape>
struct PerSequence : Shape {
  static constexpr auto kInstances = kBuilt<kPlain, kDropout>;
  static constexpr bool kTakesSequences = true;
};

// As PerSequence, for an encoder's call: no band, no grouped heads, and no gradient but out's.
// Spare warps find the queries' statistics, so no pass runs before it.
template <class Shape>
struct SelfContained : PerSequence<Shape> {
  static constexpr bool kSelfContained = true;
};

// Whether the backward kernel can compute the queries' statistics itself.
template <class Shape>
inline constexpr bool kMayWorkAlone =
    Shape::kSelfContained || (Shape::kTakesSequences && Shape::kDim == 64 && Shape::kKeys == 64);

// A block takes a sequence if that keeps the card evenly busy, and what all the blocks stream again
// for each tile of keys stays in L2.
template <class Shape>
bool suits_per_sequence(const ForwardProblem& p) {
  constexpr int64_t kMostStreamed = 32768 / Shape::kDim / Shape::kResident, kMostKeys = 512;
  if (!Shape::kTakesSequences || p.has(kBlockMask) || p.band.left != Band::kUnbounded ||
      p.keys.max_length <= Shape::kKeys || p.keys.max_length > kMostKeys ||
      int64_t{p.queries.max_length} * p.group > kMostStreamed)
    return false;
  const int64_t heads = int64_t{p.batch} * p.kv_heads, room = p.multiprocessors * Shape::kResident,
                tiles = ceil_div(p.keys.max_length, Shape::kKeys);
  // It saves the passes' work on the sums of dq. That is worth a round of tiles if there is much of
  // it, or a tile has few steps.
  const int64_t spare = heads >= room || p.queries.max_length <= 128 ? 1 : 0;
  return heads >= 3 * room ||
         (p.group == 1 && ceil_div(heads, room) * tiles <= ceil_div(heads * tiles, room) + spare);
}

struct ForwardSm90Short64 : TileShape {
  static constexpr int kDim = 64, kQueries = 64, kKeys = 64, kStages = 2, kResident = 3;
  static constexpr auto kInstances = kBuilt<kPlain, kDropout, kChunkedBias, kOtherBias, kMapped,
                                            kMappedKeyBias, kMappedBias, kMappedFull>;
};
struct ForwardSm90Medium64 : TileShape {
  static constexpr int kDim = 64, kQueries = 128, kKeys = 64, kStages = 4, kResident = 2;
  static constexpr auto kInstances = kBuilt<kPlain, kDropout, kMapped, kMappedKeyBias>;
};
struct ForwardSm90Long64 : TileShape {
  static constexpr int kDim = 64, kQueries = 192, kKeys = 128, kStages = 4;
  static constexpr auto kInstances = kBuilt<kPlain, kDropout, kMapped, kMappedKeyBias>;
};
struct ForwardSm90Bias64 : TileShape {
  static constexpr int kDim = 64, kQueries = 192, kKeys = 128, kStages = 2;
  static constexpr auto kInstances = kBuilt<kChunkedBias, kMappedBias>;
};
struct ForwardSm90Full64 : TileShape {
  static constexpr int kDim = 64, kQueries = 128, kKeys = 128, kStages = 4;
  static constexpr auto kInstances = kBuilt<kMappedFull>;
};
struct ForwardSm90Short128 : TileShape {
  static constexpr int kDim = 128, kQueries = 64, kKeys = 64, kStages = 2, kResident = 2;
  static constexpr auto kInstances = kBuilt<kPlain, kMapped, kMappedKeyBias>;
};
struct ForwardSm90Long128 : TileShape {
  static constexpr int kDim = 128, kQueries = 128, kKeys = 128, kStages = 2;
  static constexpr auto kInstances =
      kBuilt<kPlain, kDropout, kMapped, kMappedKeyBias, kMappedSoftcap, kMappedBias, kMappedFull>;
};
struct ForwardSm90Long192By128 : TileShape {
  static constexpr int kDim = 192, kValueDim = 128, kQueries = 128, kKeys = 128, kStages = 2;
  static constexpr auto kInstances = kBuilt<kPlain, kMapped>;
};
struct ForwardSm90Long192 : TileShape {
  static constexpr int kDim = 192, kQueries = 128, kKeys = 64, kStages = 2;
  static constexpr auto kInstances = kBuilt<kPlain, kMapped, kMappedKeyBias>;
};
struct ForwardSm90Long256 : TileShape {
  static constexpr int kDim = 256, kQueries = 128, kKeys = 64, kStages = 2;
  static constexpr auto kInstances =
      kBuilt<kPlain, kDropout, kMapped, kMappedKeyBias, kMappedSoftcap, kMappedBias, kMappedFull>;
};

// Forward's chains. A block's four warpgroups form teams, which share nothing. As blocks of their
// own they would each need a producer's warpgroup, and have too few registers.
struct ChainedShort64 : TileShape {
  static constexpr int kDim = 64, kQueries = 64, kKeys = 64, kStages = 2, kTeams = 4;
  static constexpr auto kInstances = kBuilt<kPlain, kDropout>;
};
struct ChainedMedium64 : TileShape {
  static constexpr int kDim = 64, kQueries = 128, kKeys = 64, kStages = 4, kTeams = 2;
  static constexpr auto kInstances = kBuilt<kPlain>;
};

struct BackwardSm90Short64 : TileShape {
  static constexpr int kDim = 64, kQueries = 64, kKeys = 64, kStages = 2, kResident = 2;
  static constexpr auto kInstances =
      kBuilt<kPlain, kDropout, kChunkedBias | kBiasGradient, kOtherBias | kBiasGradient, kMapped,
             kMappedKeyBias, kMappedBias, kMappedFull>;
  static constexpr bool kTakesSequences = true;
};
struct BackwardSm90Long64 : TileShape {
  static constexpr int kDim = 64, kQueries = 128, kKeys = 128, kStages = 2;
  static constexpr auto kInstances = kBuilt<kPlain, kDropout, kMapped, kMappedKeyBias>;
};
struct BackwardSm90Bias64 : TileShape {
  static constexpr int kDim = 64, kQueries = 128, kKeys = 128;
  static constexpr auto kInstances =
      kBuilt<kChunkedBias, kChunkedBias | kBiasGradient, kMappedBias>;
};
struct BackwardSm90Long128 : TileShape {
  static constexpr int kDim = 128, kQueries = 64, kKeys = 128;
  static constexpr auto kInstances =
      kBuilt<kPlain, kDropout, kMapped, kMappedKeyBias, kMappedSoftcap, kMappedBias, kMappedFull>;
};
struct BackwardSm90Long192 : TileShape {
  static constexpr int kDim = 192, kQueries = 64, kKeys = 64;
  static constexpr auto kInstances = kBuilt<kPlain, kMapped>;
};
struct BackwardSm90Long192By128 : TileShape {
  static constexpr int kDim = 192, kValueDim = 128, kQueries = 64, kKeys = 128;
  static constexpr auto kInstances = kBuilt<kPlain, kMapped>;
};
struct BackwardSm90Long256 : TileShape {
  static constexpr int kDim = 256, kQueries = 64, kKeys = 64;
  static constexpr auto kInstances =
      kBuilt<kPlain, kDropout, kMapped, kMappedSoftcap, kMappedBias, kMappedFull>;
};

struct ForwardSm80Shape : TileShape {
  static constexpr auto kInstances = kBuilt<kPlain, kDropout, kAnyRows, kOptions | kAnyRows>;
};
struct ForwardSm80Dim64 : ForwardSm80Shape {
  static constexpr int kDim = 64, kQueries = 128, kKeys = 64, kResident = 2;
};
struct ForwardSm80Dim128 : ForwardSm80Shape {
  static constexpr int kDim = 128, kQueries = 128, kKeys = 64, kResident = 2;
};
struct ForwardSm80Dim256 : ForwardSm80Shape {
  static constexpr int kDim = 256, kQueries = 64, kKeys = 64, kResident = 2;
};

struct BackwardSm80Dim64 : TileShape {
  static constexpr int kDim = 64, kQueries = 64, kKeys = 128;
};
struct BackwardSm80Dim128 : TileShape {
  static constexpr int kDim = 128, kQueries = 32, kKeys = 128;
};
struct BackwardSm80Dim256 : TileShape {
  static constexpr int kDim = 256, kQueries = 16, kKeys = 64;
};

// For wide heads. Forward's kQueries are rows, which may belong to several heads.
struct WideShape : TileShape {
  static constexpr int kDim = kMaxHeadDim;
  static constexpr auto kInstances = kBuilt<kOptions>;
  static constexpr bool kCopiesKeys = true;
};
struct ForwardSm90Wide : WideShape {
  static constexpr int kQueries = 64, kKeys = 64;
};
struct ForwardSm80Wide : WideShape {
  static constexpr int kQueries = 32, kKeys = 16;
};
struct BackwardSm90Wide : WideShape {
  static constexpr int kQueries = 128, kKeys = 128;
};
struct BackwardSm80Wide : BackwardSm90Wide {};

}  // namespace fastattn::attention
