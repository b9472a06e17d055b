// The description of one attention problem, from which its inputs, oracle and call all follow.
#pragma once

#include <fastattn/attention.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/batch.h"
#include "support/numbers.h"
#include "support/tensor.h"

namespace fastattn::test::attention {

struct Window {
  int64_t left, right;
};

enum class KeyMask : uint8_t {
  kNone,
  kHoles,
  kLeftPadding,  // hides from none to all of a sequence's first keys
  kShared,       // holes, with a batch extent of 1 if padded
  kEveryOther,   // hides all the keys of every second sequence
  kOnes,
  kRightPadding,  // hides from none to all of a sequence's last keys
  kTileHoles,     // as one row of MaskValues::kTiles
  kZeros,
};

// All but kHoles are BOOL.
enum class MaskValues : uint8_t {
  kNone,
  kHoles,          // UINT8: scattered zeros, and whole rows of them
  kSquares,        // a chessboard of squares, which hides whole tiles
  kCausalPadding,  // causal, and without the last keys of all sequences but the first
  kChunks,         // causal within chunks
  kTiles,          // tiles of 128 are hidden, visible, scattered, or uniform but for one score
  kRows,           // hides runs of whole rows, one of them longer than a tile
  kOnes,
  kZeros,
};

enum class BiasValues : uint8_t {
  kNone,
  kNormal,
  kHiding,        // scattered -inf and lowest values, and whole rows of -inf
  kLowestRows,    // whole rows of the type's lowest value
  kBillionRows,   // whole rows of -1e9, in a type that holds it
  kTiedRows,      // whole rows of Case::tie
  kInfinityMask,  // 0 where Bias::pattern is visible, and elsewhere -inf
  kLowestMask,    // likewise with the type's lowest value, which in fp16 hides nothing
  kMixedMask,     // either of those, and in some tiles other numbers than 0
};

struct Bias {
  BiasValues values = BiasValues::kNone;
  bool float32 = false;
  int broadcast = 0;          // bit n is set if axis n is broadcast
  bool zero_strides = false;  // broadcasts by a stride of 0, not by an extent of 1
  bool transposed = false;    // queries are innermost
  int queries = 0, keys = 0;  // ragged: the extents, if they are not the longest lengths
  bool misaligned = false;    // starts one element into its buffer
  MaskValues pattern = MaskValues::kTiles;
};

// Laid out as a Bias is.
struct Mask {
  MaskValues values = MaskValues::kNone;
  int broadcast = 0;
  bool zero_strides = false;
  bool transposed = false;
  int queries = 0, keys = 0;
  bool misaligned = false;
};

enum class BlockValues : uint8_t {
  kNone,
  kMany,     // UINT8, with about half of the blocks visible
  kFew,      // this and the rest are BOOL
  kCrossed,  // most are visible, but every third row and column is empty
  kOnes,
  kZeros,
};

struct BlockMask {
  BlockValues values = BlockValues::kNone;
  int size_q = 0, size_k = 0;  // 0 is the default size
  int broadcast = 0;           // as a Bias's, of the first two axes
  bool zero_strides = false;
  bool transposed = false;
  int rows = 0, columns = 0;  // ragged: the extents, if they are not those of the longest lengths
  bool misaligned = false;

  [[nodiscard]] int queries_per_block() const { return size_q > 0 ? size_q : 128; }
  [[nodiscard]] int keys_per_block() const { return size_k > 0 ? size_k : 128; }
};

enum class Alibi : uint8_t {
  kNone,
  kPerHead,      // [H]
  kPerSequence,  // [B, H]
  kShared,       // [1, H]
};

enum class Sinks : uint8_t {
  kNone,
  kNormal,
  kExtreme,  // the heads take turns with far above the scores, -inf, and far below
};

enum class Dbias : uint8_t { kNone, kPlanType, kFloat32 };

// How q, k, v, out, lse and the gradients lie in memory.
enum class Storage : uint8_t {
  kContiguous,
  kPacked,  // q, k and v are views of one buffer, and so are dq, dk and dv
  kHeadMajor,
  kSequenceMajor,
  kGaps,        // aligned gaps after every axis
  kMixed,       // each tensor has a different one of the aligned layouts
  kBroadcast,   // k, v and dout have stride 0 over heads, and over a batch without lengths
  kMisaligned,  // this and the next two are repacked for the tuned kernels
  kOddGaps,
  kStrided,  // features are not adjacent
};

enum class Nans : uint8_t {
  kOutside,     // only past lengths and outside sequences, where every case has them
  kNeighbours,  // also throughout every second sequence
  kInQ,         // also one element of the first sequence
  kInK,
  kInV,
  kInDout,
  kHiddenBlocks,  // also in k and v, where the block mask has an empty column for a whole group
};

struct Case {
  fastattn_dtype dtype = kHalf;
  int head_dim = 64;
  int value_dim = 0;  // 0: as head_dim
  int heads = 2;
  int group = 1;  // query heads for each key head
  Batch batch;
  bool causal = false;
  bool from_start = false;
  std::optional<Window> window;
  std::optional<double> scale;
  double softcap = 0;
  double dropout_p = 0;
  KeyMask key_mask = KeyMask::kNone;
  Bias bias;
  Mask mask;
  BlockMask block_mask;
  Alibi alibi = Alibi::kNone;
  Sinks sinks = Sinks::kNone;
  bool dlse = false;
  Dbias dbias = Dbias::kNone;  // needs a bias
  bool dsinks = false;         // needs sinks
  bool deterministic = false;

  double deviation = 1;    // of q's and k's elements
  double score_shift = 0;  // added to every score, through the first feature
  double score_rise = 0;   // of the scores from one key to the next, through the second
  // Every third query has this one score with every key: through the first feature, or kTiedRows.
  // Sinks have it too. Nothing is then rounded, so large scores are held to the usual accuracy.
  double tie = 0;
  Nans nans = Nans::kOutside;
  uint64_t seed = 1;        // of the inputs and the dropout mask
  uint64_t rng_offset = 7;  // of the dropout mask

  Storage storage = Storage::kContiguous;
  bool strided_tables = false;  // offsets, lengths, key_mask, alibi, sinks and dsinks
  bool rng_pointers = false;
  bool pooled = false;   // no workspace is given
  bool backward = true;  // otherwise there is no lse either

  [[nodiscard]] int v_dim() const { return value_dim > 0 ? value_dim : head_dim; }
  [[nodiscard]] int widest_dim() const { return std::max(head_dim, v_dim()); }
  [[nodiscard]] bool is_wide() const { return widest_dim() > 256; }
  [[nodiscard]] bool has_dims_of(int multiple) const {
    return head_dim % multiple == 0 && v_dim() % multiple == 0;
  }
  [[nodiscard]] int kv_heads() const { return heads / group; }
  [[nodiscard]] double score_scale() const { return scale.value_or(1 / std::sqrt(head_dim)); }
  [[nodiscard]] fastattn_dtype bias_dtype() const { return bias.float32 ? kFloat : dtype; }
  [[nodiscard]] fastattn_dtype dbias_dtype() const {
    return dbias == Dbias::kFloat32 ? kFloat : dtype;
  }
  [[nodiscard]] bool is_tied(int query) const { return tie != 0 && query % 3 == 1; }
  [[nodiscard]] bool broadcasts_batch() const;  // under Storage::kBroadcast

  [[nodiscard]] Shape q_shape() const;
  [[nodiscard]] Shape k_shape() const;
  [[nodiscard]] Shape v_shape() const;
  [[nodiscard]] Shape out_shape() const;
  [[nodiscard]] Shape lse_shape() const;
  [[nodiscard]] Shape key_mask_shape() const;
  // [B, H, Sq, Sk], with the longest lengths if ragged.
  [[nodiscard]] Shape score_shape() const;
  [[nodiscard]] Shape bias_shape() const;
  [[nodiscard]] Shape mask_shape() const;
  [[nodiscard]] Shape block_mask_shape() const;
  [[nodiscard]] Shape alibi_shape() const;

  // Names everything that differs from the defaults, so it also identifies the case.
  [[nodiscard]] std::string describe() const;
};

struct Sequence {
  int index;
  Span queries, keys;
  bool faulty;  // then both lengths are 0
};

std::vector<Sequence> sequences_of(const Case& c);

// The index of a sequence's query `i` in lse.
int64_t lse_index(const Case& c, const Sequence& sequence, int head, int i);
// Calls visit(b, h, i, j) in row-major order.
void for_each_position(const Shape& shape, const std::function<void(int, int, int, int)>& visit);
// The index of [b, h, i, j] in a tensor whose extents of 1 broadcast.
int64_t score_index(const Shape& shape, int b, int h, int i, int j);

}  // namespace fastattn::test::attention
