// The host's side of the chained forward kernels, and their instances.
#include "attention/cuda/sm90/forward_chained.cuh"
#include "attention/cuda/sm90/launch.cuh"

namespace fastattn::attention {

template <class Shape>
uint64_t Sm90ChainedForward<Shape>::workspace_size(const ForwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  own_tiles(problem, cutter, Axis::kQueries, Shape::kQueries, true);
  return cutter.bytes();
}

template <class Shape>
void Sm90ChainedForward<Shape>::launch(const ForwardProblem& p, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  TiledSchedule tiles = own_tiles(p, cutter, Axis::kQueries, Shape::kQueries, true).tiles;
  const int32_t teams = fit_blocks(tiles.schedule, launch.parallelism * Shape::kTeams, false);
  const ChainedForwardParams params{
      map_rows(p, {p.q, p.head_dim}, p.queries.extent, Shape::kQueries),
      map_keys<Shape>(p, {p.k, p.head_dim}),
      map_keys<Shape>(p, {p.v, p.value_dim}),
      map_results({p.out, p.value_dim}, p.queries.extent),
      p,
      tiles.schedule};
  const bool prepared = prepare_forward(p, {tiles}, launch);
  launch_instance<ChainedForwardSm90, Shape, kHopperSharedBytes>(
      *instance_for<Shape>(p), params, std::min(teams, launch.parallelism), prepared,
      launch.stream);
}

template struct Sm90ChainedForward<ChainedShort64>;
template struct Sm90ChainedForward<ChainedMedium64>;

}  // namespace fastattn::attention
