// What the launches of Hopper's forward and backward kernels share.
#pragma once

#include "attention/cuda/common/instances.cuh"
#include "attention/cuda/common/prepare.h"
#include "attention/cuda/kernels.h"
#include "attention/cuda/sm90/tensor_maps.cuh"

namespace fastattn::attention {

// Pairs pay only where a block can load its next tile early, and has a multiprocessor to itself.
template <class Shape>
int32_t persistent_blocks(const ForwardProblem& p, Schedule& schedule, bool may_pair,
                          const Launch& launch) {
  const bool triangular = !Shape::kGathers && p.band.bounded() && p.band.left == Band::kUnbounded &&
                          p.queries.extent == p.keys.extent && !p.mask_axes.query &&
                          !p.has(kBlockMask);
  return fit_blocks(schedule, launch.parallelism * Shape::kResident,
                    triangular && may_pair && Shape::kResident == 1);
}

template <class Shape>
inline constexpr TileSize kTileSize{Shape::kQueries, Shape::kKeys};

}  // namespace fastattn::attention
