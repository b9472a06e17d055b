// The tile shapes that the tuned kernels are built for.
#pragma once

#include "attention/cuda/common/features.h"
#include "core/launch.h"

namespace fastattn::attention {

template <int kHeadDim, int kQueryTile, int kKeyTile, int kKeyStages = 1, int kBlocksPerSm = 1,
          Variant kRichestVariant = Variant::kFull, Variant kPlainestVariant = Variant::kPlain>
struct TileShape {
  static constexpr int kDim = kHeadDim;  // smaller heads are padded to this
  static constexpr int kQueries = kQueryTile, kKeys = kKeyTile;
  static constexpr int kStages = kKeyStages;  // buffers for K and for V
  static constexpr int kResident = kBlocksPerSm;
  static constexpr Variant kRichest = kRichestVariant;    // richer ones would spill registers
  static constexpr Variant kPlainest = kPlainestVariant;  // another shape suits plainer ones
  static constexpr bool kGathers = false, kTakesSequences = false;
};

// The same tiles, gathered from a block layout.
template <class Shape>
struct Gathered : Shape {
  static constexpr Variant kRichest = std::min(Shape::kRichest, Variant::kDropout);
  static constexpr bool kGathers = true, kTakesSequences = false;
};

// The same tiles, for a backward kernel whose blocks may take whole sequences. The code for that
// would cost long sequences a few percent.
template <class Shape>
struct Whole : Shape {
  static constexpr bool kTakesSequences = true;
};

// Whether the backward kernel can compute the queries' statistics itself.
template <class Shape>
inline constexpr bool kMayWorkAlone =
    Shape::kTakesSequences && Shape::kDim == 64 && Shape::kKeys == 64;

// A block takes whole sequences if there are enough to keep an H100 evenly busy, and what all the
// blocks stream again for each tile of keys stays in L2.
template <class Shape>
bool suits_whole_sequences(const ForwardProblem& p) {
  constexpr int64_t kMostStreamed = 32768 / Shape::kDim / Shape::kResident, kMostKeys = 512,
                    kFewest = 3 * kH100Multiprocessors * Shape::kResident;
  return Shape::kTakesSequences && p.band.left == Band::kUnbounded &&
         p.keys.max_length > Shape::kKeys && p.keys.max_length <= kMostKeys &&
         int64_t{p.queries.max_length} * p.group <= kMostStreamed &&
         int64_t{p.batch} * p.kv_heads >= kFewest;
}

using ForwardSm90Short64 = TileShape<64, 64, 64, 2, 3>;
using ForwardSm90Twin64 = TileShape<64, 128, 64, 4, 2, Variant::kDropout>;
using ForwardSm90Long64 = TileShape<64, 192, 128, 4, 1, Variant::kDropout>;
using ForwardSm90Bias64 = TileShape<64, 192, 128, 2, 1, Variant::kBias, Variant::kBias>;
using ForwardSm90Full64 = TileShape<64, 128, 128, 4, 1, Variant::kFull, Variant::kFull>;

using ForwardSm90Long128 = TileShape<128, 128, 128, 2>;
using ForwardSm90Long256 = TileShape<256, 128, 64, 2>;

using BackwardSm90Short64 = Whole<TileShape<64, 64, 64, 2, 2>>;
using BackwardSm90Long64 = TileShape<64, 128, 128, 2, 1, Variant::kDropout>;
using BackwardSm90Whole64 = Whole<BackwardSm90Long64>;
using BackwardSm90Bias64 = TileShape<64, 128, 128, 1, 1, Variant::kBias, Variant::kBias>;
using BackwardSm90Long128 = TileShape<128, 64, 128>;
using BackwardSm90Whole128 = Whole<TileShape<128, 64, 128, 1, 1, Variant::kDropout>>;
using BackwardSm90Long256 = TileShape<256, 64, 64, 1, 1, Variant::kDropout>;

using ForwardSm80Dim64 = TileShape<64, 128, 64, 1, 2>;
using ForwardSm80Dim128 = TileShape<128, 128, 64, 1, 2>;
using ForwardSm80Dim256 = TileShape<256, 64, 64, 1, 2>;

using BackwardSm80Dim64 = TileShape<64, 64, 128>;
using BackwardSm80Dim128 = TileShape<128, 32, 128>;
using BackwardSm80Dim256 = TileShape<256, 16, 64>;

}  // namespace fastattn::attention
