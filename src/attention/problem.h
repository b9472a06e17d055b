// A checked attention call, as every kernel sees it.
#pragma once

#include <fastattn/core.h>

#include <algorithm>
#include <cstdint>

#include "attention/pages.h"
#include "core/portable.h"
#include "core/sequences.h"
#include "core/views.h"
#include "shared/block_layout.h"
#include "shared/dropout.h"
#include "shared/gather.h"

namespace fastattn::attention {

// The causal mask and the window together: a band around the diagonal.
struct Band {
  static constexpr int32_t kUnbounded = 1 << 30;  // beyond any position, yet safe to add to one
  int32_t left, right;
  bool from_start;

  [[nodiscard]] FASTATTN_PORTABLE bool bounded() const {
    return left != kUnbounded || right != kUnbounded;
  }
  [[nodiscard]] FASTATTN_PORTABLE int32_t shift(const Sequence& sequence) const {
    return from_start ? 0 : sequence.k_length - sequence.q_length;
  }
  // The keys that any query from `first` to `last` sees. With the two swapped: that all see.
  [[nodiscard]] FASTATTN_PORTABLE Range keys(const Sequence& sequence, int first, int last) const {
    const int32_t d = shift(sequence);
    return {std::max(first + d - left, 0), std::min(last + d + right + 1, sequence.k_length)};
  }
  // The queries that see any key from `first` to `last`. With the two swapped: that see all.
  [[nodiscard]] FASTATTN_PORTABLE Range queries(const Sequence& sequence, int first,
                                                int last) const {
    const int32_t d = shift(sequence);
    return {std::max(first - d - right, 0), std::min(last - d + left + 1, sequence.q_length)};
  }
};

// A byte for each block of scores, non-zero if it is visible. Positions are within the sequence.
struct BlockMask {
  ScoreTensor blocks;
  int32_t queries, keys;  // in a block

  [[nodiscard]] FASTATTN_PORTABLE bool exists() const { return blocks.data != nullptr; }
  [[nodiscard]] FASTATTN_PORTABLE bool at(int batch, int head, int row, int column) const {
    return static_cast<const uint8_t*>(blocks.data)[blocks.offset(batch, head, row, column)] != 0;
  }
  [[nodiscard]] FASTATTN_PORTABLE bool shows(int batch, int head, int query, int key) const {
    return at(batch, head, query / queries, key / keys);
  }
  // Whether any of these scores is visible. The ranges are not empty, and lie within the lengths.
  [[nodiscard]] FASTATTN_PORTABLE bool meets(int batch, int head, Range some_queries,
                                             Range some_keys) const {
    for (int row = some_queries.begin / queries; row <= (some_queries.end - 1) / queries; ++row) {
      for (int column = some_keys.begin / keys; column <= (some_keys.end - 1) / keys; ++column) {
        if (at(batch, head, row, column)) return true;
      }
    }
    return false;
  }
};

inline constexpr int kMaxHeadDim = 576, kMaxValueDim = 512;
inline constexpr int kNarrowDim = 256;        // a head with a larger D or Dv is wide
inline constexpr float kHiddenBias = -1e30F;  // a bias at or below this hides its key
inline constexpr float kMostCapRatio =
    0x1p100F;  // of the scale to the cap, that the GPU tells apart

// What a GPU kernel must be compiled with to take a call. Every one has lengths, the band and
// sinks.
using Features = uint32_t;
enum Feature : uint16_t {
  kDropout = 1 << 0,
  kChunkedBias = 1 << 1,  // 16-bit rows that can be read 8 elements at a time
  kOtherBias = 1 << 2,
  kAlibi = 1 << 3,
  kSoftcap = 1 << 4,
  kKeyMask = 1 << 5,
  kMask = 1 << 6,
  kBlockMask = 1 << 7,
  kOddScale = 1 << 8,  // one that cannot wait for the exponential

  // Paged calls only.
  kFloat8Cache = 1 << 9,
  kDrafts = 1 << 10,
  kBatchInvariant = 1 << 11,

  // These are ways of a kernel, and no options of a call.
  kMapped = 1 << 12,        // it takes the masks from a TileMap
  kKeyBias = 1 << 13,       // and a bias, which that holds as a float for each key
  kBiasGradient = 1 << 14,  // backward gives dbias from its own dS
  kAnyRows = 1 << 15,       // K and V may be paged, and differ in width
};
inline constexpr Features kPlain = 0, kAllFeatures = 2 * kOddScale - 1;  // of a call not paged
inline constexpr Features kPagedFeatures =
    kAlibi | kSoftcap | kOddScale | kFloat8Cache | kDrafts | kBatchInvariant;
inline constexpr Features kOptions = kAllFeatures | kPagedFeatures;
inline constexpr Features kBiases = kChunkedBias | kOtherBias,
                          kMasks = kKeyMask | kMask | kBlockMask;

// Whether a kernel with these features can apply the scale before the exponential.
FASTATTN_PORTABLE constexpr bool scales_early(Features features) {
  return (features & ~Features{kDropout | kSoftcap | kMapped}) != 0;
}

// The axes along which some masks may vary, by their extents alone.
struct MaskAxes {
  bool batch, head, query;
};

struct ForwardProblem {
  fastattn_dtype dtype;
  int32_t batch, heads, kv_heads;
  int32_t head_dim, value_dim;  // of q and k, and of v and out
  int32_t group;                // query heads per key head
  SequenceAxis queries, keys;
  Rows q, k, v, out;
  Rows lse;       // float, optional in forward
  Rows key_mask;  // bytes, optional
  ScoreTensor bias;
  ScoreTensor mask;            // bytes, optional
  BlockMask block_mask;        // optional
  Rows alibi;                  // float by batch and head, optional
  Strided<const float> sinks;  // optional
  float scale, softcap;
  // The GPU's kernels leave the scale to the exponential. All of a call's must agree on that, or
  // large scores would round to other weights in backward than in forward.
  bool scale_waits;
  Band band;
  Dropout dropout;
  // Block-sparse calls only, which are padded and have no lengths, masks, bias, ALiBi, sinks or
  // cap.
  Sparsity sparsity;
  const GatherTables* gather;  // in host memory; null on the CPU

  // Paged calls only, which have no masks, bias or dropout. `keys` is padded, with lengths.
  PageTable pages;
  int32_t least_queries;  // shorter sequences are left to another kernel
  bool float8_cache, batch_invariant;
  Strided<const float> k_scale, v_scale;  // by key head, optional
  ScoreTensor drafts;                     // bytes, optional: the mask of the last q_length keys

  int32_t multiprocessors;  // of the GPU
  MaskAxes mask_axes;       // of key_mask, mask and bias, but for the heads of the last
  MaskAxes block_axes;      // of block_mask
  MaskAxes bias_axes;

  [[nodiscard]] FASTATTN_PORTABLE int32_t widest_dim() const {
    return std::max(head_dim, value_dim);
  }
  // Of k and v.
  [[nodiscard]] FASTATTN_PORTABLE fastattn_dtype key_dtype() const {
    return float8_cache ? FASTATTN_DTYPE_FLOAT8_E4M3 : dtype;
  }
  [[nodiscard]] FASTATTN_PORTABLE float key_scale(int kv_head) const {
    return k_scale.data != nullptr ? k_scale[kv_head] : 1.0F;
  }
  [[nodiscard]] FASTATTN_PORTABLE float value_scale(int kv_head) const {
    return v_scale.data != nullptr ? v_scale[kv_head] : 1.0F;
  }
  // For a query and a key within the lengths, in a call with drafts.
  [[nodiscard]] FASTATTN_PORTABLE bool draft_shows(const Sequence& sequence, int query,
                                                   int key) const {
    const int draft = key - (sequence.k_length - sequence.q_length);
    return draft < 0 || static_cast<const uint8_t*>(
                            drafts.data)[drafts.offset(sequence.batch, 0, query, draft)] != 0;
  }
  // The keys that any query of the sequence sees.
  [[nodiscard]] FASTATTN_PORTABLE Range seen_keys(const Sequence& sequence) const {
    return sequence.q_length > 0 ? band.keys(sequence, 0, sequence.q_length - 1) : Range{0, 0};
  }
  [[nodiscard]] FASTATTN_PORTABLE bool has_chunked_bias() const {
    return bias.dtype == dtype && has_aligned_rows({bias.data, bias.batch_stride, bias.query_stride,
                                                    bias.head_stride, bias.key_stride});
  }
  [[nodiscard]] FASTATTN_PORTABLE bool has(Feature feature) const {
    switch (feature) {
      case kDropout:
        return dropout.enabled;
      case kChunkedBias:
        return has_chunked_bias();
      case kOtherBias:
        return bias.data != nullptr && !has_chunked_bias();
      case kAlibi:
        return alibi.data != nullptr;
      case kSoftcap:
        return softcap > 0;
      case kKeyMask:
        return key_mask.data != nullptr;
      case kMask:
        return mask.data != nullptr;
      case kBlockMask:
        return block_mask.exists();
      case kOddScale:
        return (scale <= 0 || scale > 1e38F ||
                (softcap > 0 && 2 * scale > softcap * kMostCapRatio)) &&
               bias.data == nullptr;
      case kFloat8Cache:
        return float8_cache;
      case kDrafts:
        return drafts.data != nullptr;
      case kBatchInvariant:
        return batch_invariant;
      default:
        return false;
    }
  }
  [[nodiscard]] Features features() const {
    Features all = kPlain;
    for (Features bit = 1; bit < kOptions; bit *= 2)
      all |= has(static_cast<Feature>(bit)) ? bit : 0;
    return all;
  }
  [[nodiscard]] FASTATTN_PORTABLE BatchLayout layout() const { return {batch, queries, keys, {}}; }
};

// In a kernel that is compiled with kFeatures. One with a single feature gets only calls that have
// it.
template <Features kFeatures>
FASTATTN_PORTABLE bool uses(const ForwardProblem& p, Feature feature) {
  return (kFeatures & kOptions) == feature || ((kFeatures & feature) != 0 && p.has(feature));
}

struct BackwardProblem : ForwardProblem {
  Rows dout, dq, dk, dv;
  Rows dlse = {};               // float, optional
  ScoreTensor dbias = {};       // optional
  int32_t dbias_shape[4] = {};  // [B, H, Sq, Sk]; an extent of 1 is summed over
  int32_t dbias_sequences = 1;  // that are summed into each entry of its first axis
  Strided<float> dsinks = {};   // optional
  bool deterministic = false;
};

struct DropoutMaskProblem {
  int64_t batch, heads, queries, keys;
  ScoreTensor mask;  // bytes
  Dropout dropout;
};

}  // namespace fastattn::attention
