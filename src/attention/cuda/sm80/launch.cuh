// The host's side of the mma.sync kernels.
#pragma once

#include "attention/cuda/common/gradient_passes.h"
#include "attention/cuda/common/instances.cuh"
#include "attention/cuda/kernels.h"
#include "attention/cuda/sm80/backward.cuh"
#include "attention/cuda/sm80/forward.cuh"

namespace fastattn::attention {

template <class Shape>
uint64_t Sm80Forward<Shape>::workspace_size(const ForwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  own_tiles(problem, cutter, Axis::kQueries, Shape::kQueries, false);
  return cutter.bytes();
}

template <class Shape>
void Sm80Forward<Shape>::launch(const ForwardProblem& p, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const OwnedTiles owned = own_tiles(p, cutter, Axis::kQueries, Shape::kQueries, false);
  const ForwardSm80Params params{p, owned.tiles.schedule, masked_table(p, owned, launch)};
  prepare_forward(p, {owned.tiles}, launch);
  launch_instance<ForwardSm80, Shape, kPortableSharedBytes>(
      *instance_for<Shape>(p), params, params.schedule.tickets, false, launch.stream);
}

template <class Shape>
BackwardKernel sm80_backward_kernel(Features instance) {
  return {.dim = Shape::kDim,
          .resident = Shape::kResident,
          .tile = {Shape::kQueries, Shape::kKeys},
          .keys = Shape::kKeys,
          .hopper = false,
          .has_maps = false,
          .instance = instance};
}

template <class Shape>
uint64_t Sm80Backward<Shape>::workspace_size(const BackwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  make_backward_scratch(problem, sm80_backward_kernel<Shape>(kPlain), cutter);
  return cutter.bytes();
}

template <class Shape>
void Sm80Backward<Shape>::launch(const BackwardProblem& p, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const BackwardScratch scratch =
      make_backward_scratch(p, sm80_backward_kernel<Shape>(*instance_for<Shape>(p)), cutter);
  const BackwardSm80Params params{scratch.split, scratch.keys.tiles.schedule,
                                  masked_table(p, scratch.keys, launch), scratch.buffers};
  begin_backward(p, scratch, launch);
  launch_instance<BackwardSm80, Shape, kPortableSharedBytes>(
      *instance_for<Shape>(p), params, params.schedule.tickets, false, launch.stream);
  end_backward(p, scratch, launch);
}

}  // namespace fastattn::attention
