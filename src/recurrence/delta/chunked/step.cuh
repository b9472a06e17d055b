// A state, or its gradient, through one chunk. See passes.h for the names. A warp has 16 values of
// the state, and holds everything else as [value, token], so the left operands stay in registers
// and no warp needs another's results.
//
// A Machine makes the products:
//
//   start<kSum, kTriangle, kAdds>(sum, left, tile)   sum = left . tile, or with kAdds sum += that
//   finish<kPending>(sums...)                        waits for all but the latest kPending products
#pragma once

#include "recurrence/cuda/squares.cuh"
#include "recurrence/delta/chunked/passes.h"

namespace fastattn::recurrence::delta {

using cuda::Sum;
using ByToken = cuda::Fragment<kTokens>;

template <class T, int kWidth>
struct Stage {
  cuda::Tile<T, kTokens, kSlice> values;  // v and then y, or dy and then dv
  cuda::Tile<T, kTokens, kTokens> z, p;
  Factors factors;
  cuda::Tile<T, kTokens, kWidth> tiles[kDecayedTiles];

  // Under a decay per head W is K, so the last tile needs no room.
  static constexpr int bytes(bool per_channel) {
    return sizeof(Stage) - (per_channel ? 0 : sizeof(tiles[kWritten]));
  }

  // The block calls it once. The blocks above the diagonals stay zero.
  template <int kThreads>
  __device__ __forceinline__ void clear_matrices() {
    for (int i = thread_index(); i < static_cast<int>(sizeof(z) / 16); i += kThreads)
      reinterpret_cast<uint4*>(&z)[i] = reinterpret_cast<uint4*>(&p)[i] = {};
  }
};

// sum += left . right by mma.sync, where right(row, column) gives a block as a right operand.
template <Sum kSum, bool kTriangle, int kColumns, class T, int kDepth, class Right>
__device__ __forceinline__ void add_blocks(cuda::Fragment<kColumns>& sum,
                                           const cuda::PackedFragment<T, kDepth>& left,
                                           const Right& right) {
#pragma unroll
  for (int step = 0; step < kDepth / 16; ++step) {
#pragma unroll
    for (int outer = 0; outer < kColumns / 16; ++outer) {
      const int row = kSum == Sum::kAlongRows ? outer : step, column = outer + step - row;
      if (!kTriangle || column <= row)
        cuda::mma_block<T, T>(&sum.x[8 * outer], left.block[step], right(row, column));
    }
  }
}

// Starts a product. Shared memory has no room for the tile's low piece, which is `low` in
// global memory or else null, so a fine product ends with that and is finished on return.
template <class Machine, bool kFine, Sum kSum, bool kTriangle, bool kAdds, int kColumns, class Left,
          class Right>
__device__ __forceinline__ void multiply(cuda::Fragment<kColumns>& sum, Left& left,
                                         const Right& tile, const StoredBlock* low) {
  Machine::template start<kSum, kTriangle, kAdds>(sum, left.pieces[0], tile);
  if constexpr (kFine) {
    if constexpr (Left::kCount == 2)
      Machine::template start<kSum, kTriangle, true>(sum, left.pieces[1], tile);
    Machine::template finish<0>(sum);
    if (low == nullptr) return;
    add_blocks<kSum, kTriangle>(sum, left.pieces[0], [&](int row, int column) {
      const StoredBlock& stored =
          low[kTriangle ? Triangle::index(row, column) : row * Right::kColumns / 16 + column];
      Block block;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t word = stored.words[i][cuda::lane_index()];
        block.x[i] = kSum == Sum::kAlongRows ? word : cuda::transposed(word);
      }
      return kSum == Sum::kAlongRows ? cuda::across_first(block) : block;
    });
  }
}

template <int kColumns>
__device__ __forceinline__ cuda::Fragment<kColumns> by_column(cuda::Fragment<kColumns> rows,
                                                              const float* factors,
                                                              float sign = 1) {
#pragma unroll
  for (int i = 0; i < kColumns / 2; i += 2) {
    const float2 pair =
        *reinterpret_cast<const float2*>(&factors[cuda::lane_column() + cuda::column_of(i)]);
    rows.x[i] *= sign * pair.x, rows.x[i + 1] *= sign * pair.y;
  }
  return rows;
}

// One warp's step over one chunk.
template <class Machine, class T, int kWidth, bool kFine>
struct Step {
  using State = cuda::Fragment<kWidth>;

  const Params& params;
  Stage<T, kWidth>& stage;
  int64_t chunk;
  int values;  // the warp's block of them in the head if the step saves anything, else -1

  // Returns whether y overflows.
  template <bool kOutputs>
  __device__ __forceinline__ bool advance(State& state) const {
    const Factors& factors = stage.factors;
    auto rounded_state = split<T, kFine>(state);
    if (!kOutputs) save_state(rounded_state, 0);
    ByToken x, y;
    with_tile<Sum::kAlongRows>(x, rounded_state, kKeys);
    if (kOutputs) with_tile<Sum::kAlongRows>(y, rounded_state, kQueries);
    state = by_column(state, factors.total);
    const ByToken v = widened_values(own_values());

    Machine::template finish<kOutputs ? 1 : 0>(x);
    x = by_column(x, factors.key);
#pragma unroll
    for (int i = 0; i < ByToken::kSize; ++i) x.x[i] = v.x[i] - x.x[i];
    auto erased = split<T, kFine>(by_column(x, factors.beta, -1));
    with_matrix<Sum::kAlongRows>(x, erased, stage.z, prepared().z);

    Machine::template finish<0>(x);
    if (!kOutputs) save_tokens(x, [](Saved& saved) { return saved.x; });
    x = by_column(x, factors.beta);
    auto writes = split<T, kFine>(x);
    if constexpr (kOutputs) {
      Machine::template finish<0>(y);
      y = by_column(y, factors.query);
      with_matrix<Sum::kAlongRows>(y, writes, stage.p, prepared().p);
    }
    auto lasting = split<T, kFine>(by_column(x, factors.written));
    with_tile<Sum::kDownRows>(state, lasting, kWritten);
    if constexpr (kOutputs) {
      Machine::template finish<1>(y);
      replace_values(y);
    }
    Machine::template finish<0>(state);
    return kOutputs && overflowed<T>(y);
  }

  __device__ __forceinline__ void retreat(State& gradient) const {
    const Factors& factors = stage.factors;
    auto rounded_gradient = split<T, kFine>(gradient);
    save_state(rounded_gradient, 1);
    ByToken du, direct;
    with_tile<Sum::kAlongRows>(du, rounded_gradient, kWritten);
    auto dy = own_values();
    auto read = split<T, kFine>(by_column(widened_values(dy), factors.query));
    with_matrix<Sum::kDownRows, false>(direct, dy, stage.p, prepared().p);
    gradient = by_column(gradient, factors.total);
    with_tile<Sum::kDownRows>(gradient, read, kQueries);

    Machine::template finish<1>(du, direct);
    du = by_column(du, factors.written);
#pragma unroll
    for (int i = 0; i < ByToken::kSize; ++i) du.x[i] += direct.x[i];
    auto erased = split<T, kFine>(by_column(du, factors.beta, -1));
    with_matrix<Sum::kDownRows>(du, erased, stage.z, prepared().z);

    Machine::template finish<0>(du, gradient);
    const ByToken dv = by_column(du, factors.beta);
    auto recalled = split<T, kFine>(by_column(dv, factors.key, -1));
    with_tile<Sum::kDownRows>(gradient, recalled, kKeys);
    save_tokens(du, [](Saved& saved) { return saved.du; });
    replace_values(dv);
    Machine::template finish<0>(gradient);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ const Prepared& prepared() const {
    return params.prepared[chunk];
  }

  // A product with the state is a new result, and one with tokens adds to the state.
  template <Sum kSum, class Result, class Left>
  __device__ __forceinline__ void with_tile(Result& sum, Left& left, Decayed tile) const {
    const bool given = params.decayed == nullptr;
    multiply<Machine, kFine, kSum, false, kSum == Sum::kDownRows>(
        sum, left, stage.tiles[given && tile == kWritten ? kKeys : tile],
        given ? nullptr : params.decayed_of(chunk, 1, tile));
  }

  template <Sum kSum, bool kAdds = true, class Left, class Right>
  __device__ __forceinline__ void with_matrix(ByToken& sum, Left& left, const Right& tile,
                                              const Triangle (&stored)[2]) const {
    multiply<Machine, kFine, kSum, true, kAdds>(sum, left, tile, stored[1].blocks);
  }

  [[nodiscard]] __device__ __forceinline__ Pieces<T, kTokens, false> own_values() const {
    Pieces<T, kTokens, false> own;
#pragma unroll
    for (int i = 0; i < kSide; ++i) {
      own.pieces[0].block[i] =
          cuda::load_left<Sum::kDownRows>(stage.values, own_channels<kSlice>(), 16 * i);
    }
    return own;
  }

  static __device__ __forceinline__ ByToken widened_values(const Pieces<T, kTokens, false>& own) {
    ByToken result;
#pragma unroll
    for (int i = 0; i < ByToken::kSize; ++i)
      result.x[i] = widened<T>(own.pieces[0].block[i / 8]).x[i % 8];
    return result;
  }

  __device__ __forceinline__ void replace_values(const ByToken& result) const {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kSide; ++i) {
      cuda::store_transposed(stage.values, own_channels<kSlice>(), rounded<T>(square_of(result, i)),
                             [&](int token) { return 16 * i + token; });
    }
  }

  // A thread stores its eight of each 32 keys together. The products that use them then leave each
  // thread eight neighbouring keys.
  __device__ __forceinline__ void save_state(const Pieces<T, kWidth, kFine>& state,
                                             int which) const {
    if (values < 0) return;
    const int quad = cuda::lane_index() % 4;
#pragma unroll
    for (int piece = 0; piece < (kFine ? 2 : 1); ++piece) {
      Saved& saved = params.saved_of(chunk, piece, values);
#pragma unroll
      for (int i = 0; i < kWidth / 16; ++i) {
        const int first = i / 2 * 2, half = i % 2;
        const Block &a = state.pieces[piece].block[first],
                    &b = state.pieces[piece].block[first + 1];
        uint32_t* matrix = saved.states[first + quad / 2][which].words[quad % 2 * 2 + half];
        cuda::store_global(reinterpret_cast<uint4*>(matrix) + cuda::lane_row(),
                           {a.x[half], a.x[2 + half], b.x[half], b.x[2 + half]});
      }
    }
  }

  template <class Field>
  __device__ __forceinline__ void save_tokens(const ByToken& result, const Field& field) const {
    if (values < 0) return;
    const auto all = split<T, kFine>(result);
#pragma unroll
    for (int piece = 0; piece < (kFine ? 2 : 1); ++piece) {
      StoredBlock* to = field(params.saved_of(chunk, piece, values));
#pragma unroll
      for (int i = 0; i < kSide; ++i) store_block(to[i], all.pieces[piece].block[i]);
    }
  }
};

}  // namespace fastattn::recurrence::delta
