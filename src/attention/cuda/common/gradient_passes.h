// The passes before and after a backward kernel.
#pragma once

#include "attention/cuda/common/gradient_buffers.h"
#include "attention/cuda/common/prepare.h"
#include "attention/cuda/common/query_tiles.h"
#include "attention/cuda/common/tile_map.h"
#include "core/launch.h"

namespace fastattn::attention {

// What the passes must know of the main kernel.
struct BackwardKernel {
  int32_t dim, resident;
  TileSize tile;
  int32_t keys;  // that a block takes: a tile's, or all of a sequence's
  // The Hopper kernel is persistent, overlaps its neighbours, and writes dq itself where a sequence
  // has no more than `keys`.
  bool hopper;
  bool has_maps;
  Features instance;
};

// What the passes and the kernel between them share.
struct BackwardScratch {
  BackwardKernel kernel;
  // The main kernel's problem. Where the key heads are too few to fill the card, each becomes
  // buffers.parts of them that share its K and V, and the last pass adds up their dk and dv.
  BackwardProblem split;
  OwnedTiles keys;            // the main kernel's
  TiledSchedule queries;      // the passes'
  TiledSchedule own_queries;  // for wide heads, the main kernels'
  QueryTiles query_tiles;     // from `queries`, or with a background from `keys`
  int32_t* counters;          // room for a background's
  Background background;
  bool first_keys_store;  // the sums of queries that see key 0 need no clearing
  GradientBuffers buffers;
  TileMap map;
  BiasSink bias_sink;
};

BackwardScratch make_backward_scratch(const BackwardProblem& problem, const BackwardKernel& kernel,
                                      WorkspaceCutter& cutter);

// Gives the scratch a background if that pays, for a main kernel of so many persistent blocks, each
// with at most three spare warps.
void plan_background(const BackwardProblem& problem, int32_t blocks, int32_t spares,
                     BackwardScratch& scratch);

// As begin_backward(), for a kernel that finds the statistics itself.
void begin_backward_alone(const BackwardProblem& problem, const BackwardScratch& scratch,
                          const Launch& launch);

// Prepares the schedules and the statistics, and zeroes the sums of dq.
void begin_backward(const BackwardProblem& problem, const BackwardScratch& scratch,
                    const Launch& launch);

// Rounds the sums into dq, dk and dv, and finds the gradients of the bias and the sinks.
void end_backward(const BackwardProblem& problem, const BackwardScratch& scratch,
                  const Launch& launch);

// The pass before a tuned backward kernel that finds the GradientBound of each long sequence.

// It launches nothing unless the buffers have bounds.
void bound_gradients(const BackwardProblem& problem, const GradientBuffers& buffers,
                     const Launch& launch);

// The pass before a tuned backward kernel that finds the RowNorm of each large row.

// Where no row is large, it only reads lse. With `overlaps` it runs beside the previous kernel, and
// ends no earlier. The next kernel may overlap it in turn.
void normalise_large_rows(const BackwardProblem& problem, const GradientBuffers& buffers,
                          bool overlaps, const Launch& launch);

// The gradients of the bias and the sinks, from the statistics that backward has left in its
// buffers. Each does nothing unless it is wanted, and each is deterministic.

// Computes the scores again on tensor cores, for a problem that the tuned kernels take.
void bias_gradient_mma(const BackwardProblem& problem, const GradientBuffers& buffers,
                       void* stream);

// The first comes before anything writes delta, so that rows outside the sequences add nothing.
void begin_sinks_gradient(const BackwardProblem& problem, const GradientBuffers& buffers,
                          void* stream);
void end_sinks_gradient(const BackwardProblem& problem, const GradientBuffers& buffers,
                        void* stream);

}  // namespace fastattn::attention
