// Rotary on the GPU: a thread takes the same piece of several heads of a token, and so reads its
// entries of the tables once.
#include <algorithm>

#include "attention/rotary/piece.cuh"
#include "attention/rotary/rotary.h"
#include "cuda/ptx/fault.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kThreads = 128, kThreadHeads = 4;

// Neither count is 0, so that every position is checked.
struct Params {
  RotaryProblem problem;
  int pieces;  // of a head, without those that would only be copied onto themselves
  int groups;  // group g has the heads g, g + groups, and so on
  FaultSink faults;
};

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) rotary_kernel(const __grid_constant__ Params params) {
  const RotaryProblem& p = params.problem;
  const Rotation& rotation = p.rotation;
  const int64_t thread = cuda::grid_thread(), row = thread / params.pieces;
  const auto index = static_cast<int>(thread - row * params.pieces);
  const auto number = static_cast<int>(row / params.groups);
  const auto group = static_cast<int>(row - int64_t{number} * params.groups);
  const int batch = number / p.tokens, token = number % p.tokens;
  if (batch >= p.batch) return;

  const int64_t position = rotation.position(batch, token);
  const PiecePlace<kWidth> place(index, rotation.pairs, rotation.interleaved, p.head_dim);
  Piece<T, kWidth> pieces[kThreadHeads];
#pragma unroll
  for (int i = 0; i < kThreadHeads; ++i) {
    const int head = group + i * params.groups;
    if (head < p.heads) pieces[i].load(p.x.row<T>(batch, token, head), p.x.feature_stride, place);
  }
  if (place.rotated) {
    const Angles<kWidth> angles(rotation, position, index);
#pragma unroll
    for (auto& piece : pieces) piece.rotate(angles, rotation.interleaved);
  }
#pragma unroll
  for (int i = 0; i < kThreadHeads; ++i) {
    const int head = group + i * params.groups;
    if (head >= p.heads) break;
    pieces[i].store(p.out.row<T>(batch, token, head), p.out.feature_stride, place);
  }
  if (index == 0 && group == 0 && !rotation.positions.allows(position)) {
    cuda::record_fault(params.faults, rotation.positions.fault(batch, token));
  }
}

template <class T, int kWidth>
void launch_as(const RotaryProblem& p, const Launch& launch) {
  const int channels = p.in_place() ? 2 * p.rotation.pairs : p.head_dim;
  const Params params{p, std::max(piece_count<kWidth>(channels), 1),
                      std::max(ceil_div(p.heads, kThreadHeads), 1), launch.faults};
  const int64_t threads = int64_t{p.batch} * p.tokens * params.groups * params.pieces;
  cuda::launch_kernel<rotary_kernel<T, kWidth>>({ceil_div<int64_t>(threads, kThreads), kThreads},
                                                launch.stream, params);
}

}  // namespace

void rotary_gpu(const RotaryProblem& p, const Launch& launch) {
  const bool chunks = can_take_chunks(p.x, p.out, p.head_dim) && can_take_chunks(p.rotation);
  cuda::with_float_type(
      p.dtype, [&]<class T>(T) { (chunks ? launch_as<T, 8> : launch_as<T, 1>)(p, launch); });
}

}  // namespace fastattn::attention
