// The fused loss's own copies of the weights, and the Hopper kernel that uses one of them.
#pragma once

#include "transducer/cuda/nodes.h"

namespace fastattn::transducer {

// For cuBLAS: [classes][pitch], padded with zeros to aligned sizes. Where the pitch has room past
// `features`, h has ones in that column, so that dweight's product gives dbias too.
struct PaddedWeight {
  void* data;
  void* bias;  // [classes], zeros if the call has none
  int32_t classes, features, pitch;
};

void pad_weight(const FusedProblem& problem, const PaddedWeight& weight, void* stream);
// Sets the columns of `rows` rows of h from the last feature on.
void pad_features(const FusedProblem& problem, const PaddedWeight& weight, void* h, int rows,
                  void* stream);

// Partial sums of the weights' gradients.
struct WeightSums {
  float* weight;  // [slices][classes][pitch] of the padded weight
  int32_t slices;
  float* bias;  // [bias_copies][bias_pitch], or null if it is the padded weight's last column
  int32_t bias_copies, bias_pitch;
};

// Writes dweight and dbias, as NaN if any utterance is faulty.
void finish_weight_gradients(const FusedProblem& problem, const PaddedWeight& weight,
                             const WeightSums& sums, const NodeTable& table, void* stream);

inline constexpr int kProjectionNodes = 128, kProjectionClasses = 128, kProjectionSlab = 64;
inline constexpr int kProjectionMostFeatures = 640;  // h for a tile of nodes stays in shared memory

// For the Hopper kernel: [tiles][slabs] images of shared-memory tiles, and the bias, with -inf
// for the classes that pad the last tile.
struct TiledWeight {
  void* images;
  float* bias;
  int32_t tiles, slabs;
};

void tile_weight(const FusedProblem& problem, const TiledWeight& weight, void* stream);

// Writes the records of the live rows to loss.saved.
void project_forward(const FusedProblem& problem, const TiledWeight& weight, const NodeRows& rows,
                     const Launch& launch);

// A window's rows of h and of the logits' gradient, counted from the window's beginning.
struct ChunkBuffers {
  void *h, *logits;
  int32_t h_pitch, logit_pitch;
};

// Writes both buffers, with zeros for rows that are not live, and adds to sums.bias if any.
void project_backward(const FusedProblem& problem, const TiledWeight& weight, const NodeRows& rows,
                      const ChunkBuffers& chunk, const WeightSums& sums, const Launch& launch);

}  // namespace fastattn::transducer
