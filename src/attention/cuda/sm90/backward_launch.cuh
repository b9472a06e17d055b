// The host's side of Hopper's backward kernels.
#pragma once

#include "attention/cuda/common/gradient_passes.h"
#include "attention/cuda/sm90/backward.cuh"
#include "attention/cuda/sm90/backward_relay.cuh"
#include "attention/cuda/sm90/launch.cuh"

namespace fastattn::attention {

template <class T, class Shape, Features kFeatures>
using BackwardSm90 =
    std::conditional_t<kValueDimOf<Shape> <= 128, NarrowBackwardSm90<T, Shape, kFeatures>,
                       RelayBackwardSm90<T, Shape, kFeatures>>;

// Whether the kernel needs no pass for its statistics. No sums of dq then need zeroing, and no
// other kernel reads the statistics.
template <class Shape>
bool may_work_alone(const BackwardProblem& p, const BackwardScratch& scratch) {
  const bool recomputes = p.dbias.data != nullptr && scratch.bias_sink.target.data == nullptr;
  return kMayWorkAlone<Shape> && scratch.buffers.are_all_direct(p) && p.dlse.data == nullptr &&
         !recomputes && p.dsinks.data == nullptr;
}

template <class Shape>
BackwardKernel sm90_backward_kernel(int32_t keys, Features instance) {
  return {.dim = Shape::kDim,
          .resident = Shape::kResident,
          .tile = kTileSize<Shape>,
          .keys = keys,
          .hopper = true,
          .has_maps = kHasMaps<Shape>,
          .instance = instance};
}

template <class Shape>
uint64_t Sm90Backward<Shape>::workspace_size(const BackwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  make_backward_scratch(problem, sm90_backward_kernel<Shape>(Shape::kKeys, kPlain), cutter);
  return cutter.bytes();
}

template <class Shape>
void Sm90Backward<Shape>::launch(const BackwardProblem& p, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const int keys = suits_per_sequence<Shape>(p) ? p.keys.max_length : Shape::kKeys;
  BackwardScratch scratch =
      make_backward_scratch(p, sm90_backward_kernel<Shape>(keys, *instance_for<Shape>(p)), cutter);
  scratch.first_keys_store =
      p.deterministic && first_keys_store<Shape>((scratch.kernel.instance & kMapped) != 0);
  Schedule& schedule = scratch.keys.tiles.schedule;
  // Pairs keep twice the heads in L2, which costs a background more than they gain.
  const bool may_pair =
      Shape::kStages != 1 && schedule.tickets < Background::kLeastRounds * launch.parallelism;
  // A persistent block could wait at a semaphore for one that has no room to start.
  const int32_t blocks =
      p.deterministic ? schedule.tickets : persistent_blocks<Shape>(p, schedule, may_pair, launch);
  if (kBackgroundWarps<Shape> > 0) plan_background(p, blocks, kBackgroundWarps<Shape>, scratch);
  const bool alone = may_work_alone<Shape>(p, scratch);
  const auto map_queries = [&](Channels tensor) {
    return map_rows(p, tensor, p.queries.extent, Shape::kQueries);
  };
  const BackwardSm90Params params{map_queries({p.q, p.head_dim}),
                                  map_keys<Shape>(p, {p.k, p.head_dim}),
                                  map_keys<Shape>(p, {p.v, p.value_dim}),
                                  map_queries({p.dout, p.value_dim}),
                                  map_results({p.dq, p.head_dim}, p.queries.extent),
                                  map_results({scratch.split.dk, p.head_dim}, p.keys.extent),
                                  map_results({scratch.split.dv, p.value_dim}, p.keys.extent),
                                  alone ? map_queries({p.out, p.value_dim}) : cuda::SequenceMap{},
                                  without_masks(scratch.split, scratch.map),
                                  schedule,
                                  masked_table(p, scratch.keys, launch),
                                  scratch.buffers,
                                  alone,
                                  scratch.map,
                                  scratch.bias_sink,
                                  scratch.query_tiles,
                                  scratch.background};
  if (alone) {
    begin_backward_alone(p, scratch, launch);
  } else {
    begin_backward(p, scratch, launch);
  }
  launch_instance<BackwardSm90, Shape, kHopperSharedBytes>(*instance_for<Shape>(p), params, blocks,
                                                           true, launch.stream);
  end_backward(p, scratch, launch);
}

}  // namespace fastattn::attention
