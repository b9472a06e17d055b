// The fused loss's buffers and stages. It goes through the nodes a chunk at a time, and a chunk's h
// and logits are all that it ever stores.
#pragma once

#include "transducer/cuda/nodes.h"

namespace fastattn::transducer {

inline constexpr int kImageSide = 64;
// Of a tile of a product. On Hopper a block also takes two side by side.
inline constexpr int kTileColumns = 128;

// A matrix in the workspace. It is row-major, or else tiled: [rows / 64][pitch / 64] images of
// shared-memory tiles of 64 by 64, each of which one plain copy loads.
struct Buffer {
  void* data;
  int32_t rows, pitch;
  bool tiled;

  [[nodiscard]] FASTATTN_PORTABLE int32_t slabs() const { return pitch / kImageSide; }
};

// ---- The weights ----

// Copies the weight or its transpose, with zeros around it. In a tiled copy the rows of every 32
// are permuted: see own_column().
void copy_weight(const FusedProblem& problem, const Buffer& copy, bool transposed, void* stream);
// As `dtype`, with zeros if the call has none, and `padding` past the last class.
void copy_bias(const FusedProblem& problem, void* copy, fastattn_dtype dtype, int32_t count,
               float padding, void* stream);

// Partial sums of dweight or dbias, which start at 0. Each has one writer at a time.
struct PartialSums {
  float* data;
  int32_t parts;
  int64_t part_stride, class_stride;
};

// Writes dweight and dbias, as NaN if any utterance is faulty.
void finish_weight_gradients(const FusedProblem& problem, const PartialSums& dweight,
                             const PartialSums& dbias, const NodeTable& table, void* stream);

// ---- The joint ----

struct NodeGradient;
inline constexpr int kNodeGradientBytes = 32;

// Writes the covered rows of h, with zeros for those that have no live node, and of `gradients` if
// that is given. A row-major h has ones in its last eight columns, so that dweight's product gives
// dbias too.
void gather_joint(const FusedProblem& problem, const NodeRows& rows, const Buffer& h,
                  NodeGradient* gradients, const Launch& launch);

// Sums of df and dg that a chunk leaves unfinished: [G + 1][H], for its last utterance's predictor
// rows and for its last frame.
struct Carries {
  float *in, *out;
};

// Writes the rows of df and dg whose frame's or utterance's last listed node is in the chunk. dh is
// row-major.
void sum_joint_gradient(const FusedProblem& problem, const NodeRows& rows, const Buffer& dh,
                        Carries carries, const Launch& launch);
// Writes those whose frame or utterance has none.
void clear_joint_gradient(const FusedProblem& problem, const NodeTable& table, const NodeList& list,
                          void* stream);

// ---- The products on row-major buffers ----

// result = left . rightT, whose rows are the chunk's covered ones. With `slices` it is the sum that
// runs over those, in that many parts, each added to a result of its own.
struct RowProduct {
  StridedMatrix result, left, right;  // the last two have the sum along their columns
  int32_t rows, columns, depth;       // multiples of 8; for the nodes, at most this many
  NodeRows nodes = {};
  int32_t slices = 0;
  int64_t slice_stride = 0;
};

void multiply_general(const RowProduct& product, void* stream);
void multiply_split(const RowProduct& product, void* stream);  // float32

// ---- The products on tiled buffers ----

struct TiledChunk {
  FusedProblem problem;
  NodeRows rows;
  Buffer weight, transposed_weight, h, dlogits;
  float* bias;  // -inf pads it to whole pairs of tiles
  NodeGradient* gradients;
  PartialSums dweight, dbias;  // the second has kBiasParts for each part of the first
};

inline constexpr int kBiasParts = 4;

// Forward writes the live rows' records. Backward writes dlogits, adds to the partial sums, and
// leaves a row-major dh in h's place.
void multiply_sm80(const TiledChunk& chunk, bool backward, const Launch& launch);
void multiply_sm90(const TiledChunk& chunk, bool backward, const Launch& launch);

// Hopper's forward pass for all nodes at once, where h for a tile of them fits in shared memory.
// It needs aligned rows of f and g, and no buffer but the weight and the bias.
inline constexpr int kMostResidentFeatures = 640;
void project_resident(const TiledChunk& all, const Launch& launch);

}  // namespace fastattn::transducer
