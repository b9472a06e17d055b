// The first half of a chunk's gradients: the sums over its values. See passes.h for the names.
//
// A block has two teams of four warps. A warp has 16 tokens, and its team every other 32 keys, as
// four squares. The first team also makes the gradient of P, and the second that of L.
#pragma once

#include "recurrence/delta/chunked/chunk.cuh"

namespace fastattn::recurrence::delta {

inline constexpr int kTeams = 2, kGradientThreads = 32 * kTeams * kSide;
inline constexpr int kSquares = kWide / 16 / kTeams;

// A warp's part in one value head of a chunk.
struct Share {
  const Params& params;
  Place place;
  int team, row;
  int head;
  int64_t chunk;
  bool fine;

  // Whether the heads are wide enough to have it.
  [[nodiscard]] __device__ __forceinline__ bool has(int square) const {
    return square < kSquares / 2 || params.width == kWide;
  }
  // Among those of Saved::states.
  [[nodiscard]] __device__ __forceinline__ int index(int square) const {
    return square / 2 * 4 + 2 * team + square % 2;
  }
  // The first of the thread's four.
  [[nodiscard]] __device__ __forceinline__ int channel(int square) const {
    return square / 2 * 64 + 32 * team + 4 * cuda::lane_column() + square % 2 * 4;
  }
};

// One piece of 16 values.
struct Slab {
  Saved saved;
  StoredBlock dy[kSide];  // [token, value]
};
inline constexpr int kSlabs = 4;

// The gradients of Q, K and W in the warp's squares.
struct KeySums {
  Square queries[kSquares], keys[kSquares], written[kSquares];
};

struct ValueSums : KeySums {
  Square matrix[kSide];  // dY . X' or dU . X', by the blocks' distance from the diagonal
  Square overlap;        // S' . G of the square with the number of the warp's row
};

template <class T>
__device__ __forceinline__ void fetch_slab(Slab& slab, const Share& share, int piece, int values) {
  const DeltaBackwardProblem& p = share.params.problem;
  const auto* from =
      reinterpret_cast<const uint4*>(&share.params.saved_of(share.chunk, piece, values));
#pragma unroll
  for (int first = 0; first < static_cast<int>(sizeof(Saved) / 16); first += kGradientThreads) {
    const int i = first + thread_index();
    if (first < 32 * share.params.saved_blocks())
      cuda::copy_async<16>(cuda::shared_address(&slab.saved) + 16 * i, from + i, true);
  }
  if (thread_index() >= 32 * kSide) return;
  const int lane = cuda::lane_index(), token = thread_index() / 32 * 16 + lane % 16;
  const int value = 16 * values + lane / 16 * 8;
  cuda::copy_async<16>(cuda::shared_address(slab.dy) + 16 * thread_index(),
                       share.place.row<T>(p.dy, token, share.head) + value,
                       piece == 0 && token < share.place.length && value < p.value_size);
}

template <class T>
__device__ __forceinline__ void add_slab(ValueSums& sums, const Slab& left, const Saved& right,
                                         const Share& share) {
  const Block dy = as_left(left.dy[share.row]), du = load_transposed(left.saved.du[share.row]);
  const Block x = load_transposed(left.saved.x[share.row]);
#pragma unroll
  for (int square = 0; square < kSquares; ++square) {
    if (!share.has(square)) break;
    const auto& [before, after] = right.states[share.index(square)];
    const Block state = as_right(before), gradient = as_right(after);
    add_pieces<T>(sums.queries[square].x, dy, state);
    add_pieces<T>(sums.keys[square].x, du, state);
    add_pieces<T>(sums.written[square].x, x, gradient);
  }
  if (share.has(share.row)) {
    const int index = share.index(share.row);
    add_pieces<T>(sums.overlap.x, load_transposed(left.saved.states[index][0]),
                  as_right(right.states[index][1]));
  }
  const Block own = share.team == 0 ? dy : du;
#pragma unroll
  for (int apart = 0; apart < kSide; ++apart) {
    if (apart > share.row) break;
    add_pieces<T>(sums.matrix[apart].x, own, as_right(right.x[share.row - apart]));
  }
}

// For each 16 values:
//
//   wait: copies (n)   load (n + 3)   products (n)
//
// A fine chunk takes two slabs a step, and so loads only one step ahead. The block calls it, and
// what it has started to copy before also arrives.
template <class T>
__device__ __forceinline__ ValueSums sum_over_values(Slab (&slabs)[kSlabs], const Share& share) {
  const int steps = share.params.value_blocks(), count = share.fine ? 2 : 1;
  const int ahead = share.fine ? 1 : kSlabs - 1;
  ValueSums sums{};
#pragma unroll 1
  for (int n = -ahead; n < steps; ++n) {
    if (n >= 0 && share.fine) cuda::finish_copy_groups<0>();
    if (n >= 0 && !share.fine) cuda::finish_copy_groups<kSlabs - 2>();
#pragma unroll 1
    for (int piece = 0; piece < count && n + ahead < steps; ++piece)
      fetch_slab<T>(slabs[((n + ahead) * count + piece) % kSlabs], share, piece, n + ahead);
    cuda::commit_copies();
    if (n < 0) continue;
    const Slab* own = &slabs[n * count % kSlabs];
#pragma unroll 1
    for (int term = 0; term < (share.fine ? 3 : 1); ++term)
      add_slab<T>(sums, own[term / 2], own[term % 2].saved, share);
  }
  return sums;
}

}  // namespace fastattn::recurrence::delta
