// The passes over the queries before and after a tuned backward kernel.
#pragma once

#include "kernels/attention/gradient_buffers.h"
#include "kernels/attention/launch/prepare.h"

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

}  // namespace fastattn::attention
