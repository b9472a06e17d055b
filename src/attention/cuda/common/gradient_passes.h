// The passes before and after a backward kernel.
#pragma once

#include "attention/cuda/common/gradient_buffers.h"
#include "attention/cuda/common/prepare.h"
#include "core/launch.h"

namespace fastattn::attention {

// What the passes and the kernel between them share.
struct BackwardScratch {
  OwnedTiles keys;        // the main kernel's
  TiledSchedule queries;  // the passes'
  GradientBuffers buffers;
  bool overlapped;  // the kernels start early: see cuda::Grid
};

// For a kernel whose blocks take `keys` keys at a time, of `dim` features. The Hopper kernel is
// persistent, overlaps its neighbours and writes dq itself where a sequence has no more keys.
BackwardScratch make_backward_scratch(const BackwardProblem& problem, int keys, int dim,
                                      bool hopper, WorkspaceCutter& cutter);

// Prepares the schedules and the statistics, and zeroes the sums of dq.
void begin_backward(const BackwardProblem& problem, const BackwardScratch& scratch,
                    const Launch& launch);

// Scales and rounds the sums into dq, and finds the gradients of the bias and the sinks.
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
