// A mixed batch's chunks are bound by the tensor cores, and its single tokens by memory, which a
// part of the card can saturate. So the forward kernel leaves that part to the decoding kernel, and
// both run at once. Only the device knows the lengths that say how large it should be.
#include "attention/cuda/decode/decode.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

// The rows whose products with a key take a multiprocessor as long as decoding that key does.
constexpr float kRowsPerDecodedKey = 90;

struct Params {
  ForwardProblem problem;
  Schedule schedule;
  int32_t tile, blocks;
  int32_t* workers;
};

__global__ void __launch_bounds__(32) share_card_kernel(const __grid_constant__ Params params) {
  const ForwardProblem& p = params.problem;
  cuda::release_next_kernel();
  float chunks = 0, singles = 0;  // rows times keys, for one key head
#pragma unroll 4
  for (int batch = cuda::lane_index(); batch < p.batch; batch += 32) {
    const Sequence sequence = place_alone(p.layout(), batch).sequence(batch);
    const Range seen = p.band.keys(sequence, sequence.q_length / 2, sequence.q_length / 2);
    const auto keys = static_cast<float>(max(seen.end - seen.begin, 0));
    if (sequence.q_length >= p.least_queries) {
      chunks += keys * static_cast<float>(round_up(sequence.q_length, params.tile)) *
                static_cast<float>(p.group);
    } else {
      singles +=
          keys * kRowsPerDecodedKey * static_cast<float>(ceil_div(sequence.q_length * p.group, 16));
    }
  }
  chunks = cuda::lanes_sum(chunks), singles = cuda::lanes_sum(singles);
  cuda::wait_for_previous_kernel();
  if (cuda::lane_index() != 0) return;
  // As few blocks as take the tiles in the whole number of rounds that is nearest to the fair
  // share's.
  ScheduleHeader& header = *params.schedule.header;
  const int tickets = max(header.listed * params.schedule.heads, 1);
  const float share = fmaxf(static_cast<float>(params.blocks) * chunks / (chunks + singles), 1);
  const int rounds = max(__float2int_rn(static_cast<float>(tickets) / share), 1);
  const int workers =
      singles > 0
          ? min(max(ceil_div(tickets, rounds), static_cast<int>(0.9F * share)), params.blocks)
          : params.blocks;
  *params.workers = workers;
  header.drawn = workers - params.blocks;
}

}  // namespace

void share_card(const ForwardProblem& problem, const TiledSchedule& tiles, int32_t blocks,
                int32_t* workers, const Launch& launch) {
  cuda::launch_kernel<share_card_kernel>(
      {1, 32, 0, launch.overlaps}, launch.stream,
      Params{problem, tiles.schedule, tiles.tiling.tile, blocks, workers});
}

}  // namespace fastattn::attention
