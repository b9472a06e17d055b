// The host's side of Hopper's forward kernels.
#pragma once

#include "attention/cuda/decode/decode.h"
#include "attention/cuda/sm90/forward.cuh"
#include "attention/cuda/sm90/launch.cuh"

namespace fastattn::attention {

template <class Shape>
uint64_t Sm90Forward<Shape>::workspace_size(const ForwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  own_tiles(problem, cutter, Axis::kQueries, Shape::kQueries, true);
  if (kHasMaps<Shape>) take_tile_map(problem, kTileSize<Shape>, cutter);
  cutter.take<int32_t>(problem.pages.page_size > 0 ? 1 : 0);
  return cutter.bytes();
}

template <class Shape>
void Sm90Forward<Shape>::launch(const ForwardProblem& p, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  OwnedTiles owned = own_tiles(p, cutter, Axis::kQueries, Shape::kQueries, true);
  const TileMap map = kHasMaps<Shape> ? take_tile_map(p, kTileSize<Shape>, cutter) : TileMap{};
  const int32_t blocks =
      persistent_blocks<Shape>(p, owned.tiles.schedule, Shape::kDim <= 192, launch);
  int32_t* const workers = is_mixed_batch(p) ? cutter.take<int32_t>(1) : nullptr;
  const Features features = *instance_for<Shape>(p);
  const ForwardSm90Params params{
      map_rows(p, {p.q, p.head_dim}, p.queries.extent, Shape::kQueries),
      Shape::kCopiesKeys ? cuda::SequenceMap{} : map_keys<Shape>(p, {p.k, p.head_dim}),
      Shape::kCopiesKeys ? cuda::SequenceMap{} : map_keys<Shape>(p, {p.v, p.value_dim}),
      map_results({p.out, p.value_dim}, p.queries.extent),
      without_masks(p, map),
      owned.tiles.schedule,
      masked_table(p, owned, launch),
      map,
      workers,
      features == kChunkedBias ? map_bias(p, Shape::kQueries) : cuda::SequenceMap{}};
  bool prepared = !map_prepares(p, map) && prepare_forward(p, {owned.tiles}, launch);
  prepared |=
      fill_tile_map(p, kTileSize<Shape>, false, map, params.schedule.header, prepared, launch);
  if (workers != nullptr) share_card(p, owned.tiles, blocks, workers, launch);
  launch_instance<ForwardSm90, Shape, kHopperSharedBytes>(features, params, blocks, prepared,
                                                          launch.stream);
}

}  // namespace fastattn::attention
