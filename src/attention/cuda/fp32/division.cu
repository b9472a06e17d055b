#include <algorithm>

#include "attention/cuda/fp32/division.h"
#include "attention/row_norm.h"
#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention::fp32 {
namespace {

constexpr int kMostSplits = 32;  // one to a lane, when they are combined
constexpr int kLeastSteps = 4;   // of a split
constexpr int kMostWaves = 3;    // of blocks that hold splits
constexpr int kCombinedRows = 8, kRowGroups = kOwned / kCombinedRows;

struct Params {
  ForwardProblem problem;
  Division division;
  Rows results[2];
};

// Gives each lane the factor of its split's sums, and writes the row's lse.
__device__ float weigh_splits(const Params& params, const Work& work, int64_t first_slot, int row) {
  const auto& [p, division, results] = params;
  const int lane = cuda::lane_index();
  const RowWeight own = lane < division.splits
                            ? division.weights[(first_slot + lane) * kOwned + row]
                            : RowWeight{kMinusInfinity, 0};
  const float peak = cuda::lanes_max(own.peak);
  const float factor = expf(own.peak - (peak == kMinusInfinity ? 0 : peak));
  const float total = cuda::lanes_sum(own.total * factor);
  const float sink = p.sinks.data != nullptr ? p.sinks[work.head] : kMinusInfinity;
  const WithSink whole = with_sink(sink, peak, logf(total));
  const int token = work.sequence.q_start + work.tile * kOwned + row;
  if (p.lse.data != nullptr && lane == 0)
    *p.lse.row<float>(work.sequence.batch, token, work.head) = whole.lse;
  return total == 0 ? 0 : factor * (whole.share / total);
}

// A warp takes one row of one result.
__global__ void __launch_bounds__(32 * kCombinedRows)
    combine_kernel(const __grid_constant__ Params params) {
  const auto& [p, division, results] = params;
  const auto group = static_cast<int>(blockIdx.x % kRowGroups);
  const auto matrix = static_cast<int>(blockIdx.x / kRowGroups);
  const int result = matrix % division.results, ticket = matrix / division.results;
  Work work;
  if (!find_work(division.schedule, ticket, work)) return;
  const Sequence& sequence = work.sequence;
  const bool of_keys = division.results == 2;
  const int row = group * kCombinedRows + cuda::warp_index(), position = work.tile * kOwned + row;
  if (position >= (of_keys ? sequence.k_length : sequence.q_length)) return;

  const int64_t first_slot = int64_t{ticket} * division.splits;
  const float factor =
      division.weights != nullptr ? weigh_splits(params, work, first_slot, row) : 1.0F;
  float* const to = results[result].row<float>(
      sequence.batch, (of_keys ? sequence.k_start : sequence.q_start) + position, work.head);
  const int features = division.features[result];
  for (int first = 0; first < features; first += 4 * 32) {
    const int feature = first + 4 * cuda::lane_index();
    const int read = min(feature, features - 4);
    float4 sum{};
#pragma unroll 8
    for (int split = 0; split < division.splits; ++split) {
      const float4 part = *reinterpret_cast<const float4*>(
          division.sums_of(first_slot + split, result, row) + read);
      const float weight = __shfl_sync(cuda::kAllLanes, factor, split);
      sum = {fmaf(part.x, weight, sum.x), fmaf(part.y, weight, sum.y), fmaf(part.z, weight, sum.z),
             fmaf(part.w, weight, sum.w)};
    }
    if (feature < features) *reinterpret_cast<float4*>(to + feature) = sum;
  }
}

}  // namespace

DividedTiles divide(const ForwardProblem& p, Result result, int resident, WorkspaceCutter& cutter) {
  const bool of_keys = result == Result::kDkDv;
  const TiledSchedule tiles =
      of_keys ? schedule_keys(p, cutter, kOwned) : schedule_queries(p, cutter, kOwned);
  const SequenceAxis& owned = of_keys ? p.keys : p.queries;
  const SequenceAxis& streamed = of_keys ? p.queries : p.keys;
  const auto steps_over = [&](int32_t length) {
    return int64_t{ceil_div(length, kStreamed)} * (of_keys ? p.group : 1);
  };
  const auto most_splits = [&](int32_t length) {
    return std::min<int64_t>(steps_over(length) / kLeastSteps, kMostSplits);
  };

  const int64_t wave = int64_t{p.multiprocessors} * resident,
                count = std::max(tiles.schedule.tickets, 1);
  const int64_t steps = steps_over(streamed.max_length);
  // In steps. Under a band tiles differ in cost, which a second wave of blocks evens out.
  const auto time = [&](int64_t parts) {
    const int64_t waves = ceil_div(count * parts, wave);
    return (p.band.bounded() ? std::max<int64_t>(waves, 2) : waves) *
           (ceil_div(steps, parts) + (parts > 1 ? 3 : 2));
  };
  const int64_t allowed = p.batch_invariant ? 1 : most_splits(streamed.max_length);
  int64_t splits = 1;
  for (int64_t other = 2; other <= allowed && count * other <= kMostWaves * wave; ++other) {
    if (time(other) < time(splits)) splits = other;
  }

  // A bound on the slots that grows with the extents.
  const int64_t tickets = (owned.total_rows(p.batch) / kOwned + p.batch) * tiles.tiling.heads;
  const int64_t most = most_splits(streamed.extent);
  const int64_t slots = most > 1 ? std::min(tickets * most, kMostWaves * wave) : 0;

  const int32_t first = result == Result::kOut ? p.value_dim : p.head_dim;
  const int32_t second = of_keys ? p.value_dim : 0;
  Division division{tiles.schedule,  static_cast<int32_t>(splits), of_keys ? 2 : 1,
                    {first, second}, std::max(first, second),      nullptr,
                    nullptr};
  division.sums = cutter.take<float>(slots * division.results * kOwned * division.pitch);
  if (result == Result::kOut) division.weights = cutter.take<RowWeight>(slots * kOwned);
  return {tiles, division};
}

void combine_splits(const ForwardProblem& problem, const Division& division, const Rows& first,
                    const Rows& second, void* stream) {
  if (division.splits == 1) return;
  const int64_t blocks = int64_t{division.schedule.tickets} * division.results * kRowGroups;
  cuda::launch_kernel<combine_kernel>({blocks, 32 * kCombinedRows}, stream,
                                      Params{problem, division, {first, second}});
}

}  // namespace fastattn::attention::fp32
