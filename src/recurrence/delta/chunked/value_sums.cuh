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

// A thread's part in copying slabs.
template <class T>
class Feed {
 public:
  __device__ __forceinline__ explicit Feed(const Share& share)
      : saved_(reinterpret_cast<const uint4*>(&share.params.saved_of(share.chunk, 0, 0)) +
               thread_index()),
        pieces_(32 * share.params.saved_blocks()),
        steps_(share.params.value_blocks()) {
    const DeltaBackwardProblem& p = share.params.problem;
    const int lane = cuda::lane_index(), token = thread_index() / 32 * 16 + lane % 16;
    dy_ = share.place.row<T>(p.dy, token, share.head) + lane / 16 * 8;
    values_ = token < share.place.length ? p.value_size - lane / 16 * 8 : 0;
  }

  __device__ __forceinline__ void fetch(Slab& slab, int piece, int step) const {
    const uint4* from = saved_ + (piece * steps_ + step) * pieces_;
    const uint32_t to = cuda::shared_address(&slab) + 16 * thread_index();
#pragma unroll
    for (int i = 0; i < static_cast<int>(sizeof(Saved) / 16); i += kGradientThreads)
      cuda::copy_async<16>(to + 16 * i, from + i, i < pieces_);
    if (thread_index() < 32 * kSide)
      cuda::copy_async<16>(to + sizeof(Saved), dy_ + 16 * step, piece == 0 && 16 * step < values_);
  }

 private:
  const uint4* saved_;
  const T* dy_;
  int pieces_, steps_, values_;
};

// It makes even the blocks that a warp's row lacks, since a branch for each would cost more.
template <class T>
__device__ __forceinline__ void add_slab(ValueSums& sums, const Slab& left, const Saved& right,
                                         const Share& share) {
  const Block dy = as_left(left.dy[share.row]), du = load_transposed(left.saved.du[share.row]);
  const Block x = load_transposed(left.saved.x[share.row]);
  const int index = share.index(share.row);
  add_pieces<T>(sums.overlap.x, load_transposed(left.saved.states[index][0]),
                as_right(right.states[index][1]));
  const Block own = share.team == 0 ? dy : du;
#pragma unroll
  for (int apart = 0; apart < kSide; ++apart)
    add_pieces<T>(sums.matrix[apart].x, own, as_right(right.x[max(share.row - apart, 0)]));
#pragma unroll
  for (int square = 0; square < kSquares; ++square) {
    if (!share.has(square)) break;
    const auto& [before, after] = right.states[share.index(square)];
    const Block state = as_right(before), gradient = as_right(after);
    add_pieces<T>(sums.queries[square].x, dy, state);
    add_pieces<T>(sums.keys[square].x, du, state);
    add_pieces<T>(sums.written[square].x, x, gradient);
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
  const Feed<T> feed(share);
  const int steps = share.params.value_blocks();
  ValueSums sums{};
  const auto run = [&]<int kCount>(std::integral_constant<int, kCount>) {
    constexpr int kAhead = kSlabs / kCount - 1;
    const auto fetch = [&](int n) {
#pragma unroll
      for (int piece = 0; piece < kCount; ++piece) {
        if (n < steps) feed.fetch(slabs[(n * kCount + piece) & (kSlabs - 1)], piece, n);
      }
      cuda::commit_copies();
    };
#pragma unroll
    for (int n = 0; n < kAhead; ++n) fetch(n);
#pragma unroll 1
    for (int n = 0; n < steps; ++n) {
      cuda::finish_copy_groups<kAhead - 1>();
      fetch(n + kAhead);
      const Slab* own = &slabs[n * kCount & (kSlabs - 1)];
#pragma unroll 1
      for (int term = 0; term < 2 * kCount - 1; ++term)
        add_slab<T>(sums, own[term / 2], own[term % 2].saved, share);
    }
  };
  if (share.fine) {
    run(std::integral_constant<int, 2>{});
  } else {
    run(std::integral_constant<int, 1>{});
  }
  return sums;
}

}  // namespace fastattn::recurrence::delta
