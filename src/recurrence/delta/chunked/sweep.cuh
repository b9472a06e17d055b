// The serial part: a state, or its gradient, through the chunks of a segment. See passes.h for the
// names. A warp has 16 values of the state, and holds everything else as [value, token], so the
// left operands stay in registers and no warp needs another's results.
//
// A Machine has kStages buffers and makes the products:
//
//   start<kSum, kTriangle, kAdds>(sum, left, tile)   sum = left . tile, or with kAdds sum += that
//   finish<kPending>(sums...)                        waits for all but the latest kPending products
//   publish()                                        lets products see what the thread has copied
#pragma once

#include "recurrence/cuda/squares.cuh"
#include "recurrence/delta/chunked/passes.h"

namespace fastattn::recurrence::delta {

inline constexpr int kSweepThreads = 2 * kSlice, kSweepWarps = kSweepThreads / 32;

using cuda::Sum;
using ByToken = cuda::Fragment<kTokens>;

template <class T, int kWidth>
struct Stage {
  cuda::Tile<T, kTokens, kWidth> tiles[kDecayedTiles];  // under a decay per head, W is K
  cuda::Tile<T, kTokens, kSlice> values;                // v and then y, or dy and then dv
  cuda::Tile<T, kTokens, kTokens> z, p;
  Factors factors;
};

// A left operand.
template <class T, int kColumns, bool kFine>
struct Pieces {
  static constexpr int kCount = kFine ? 2 : 1;
  cuda::PackedFragment<T, kColumns> pieces[kCount];
};

template <class T, bool kFine, int kColumns>
__device__ __forceinline__ Pieces<T, kColumns, kFine> split(const cuda::Fragment<kColumns>& rows) {
  Pieces<T, kColumns, kFine> result{{cuda::pack<T>(rows)}};
#pragma unroll
  for (int i = 0; kFine && i < kColumns / 16; ++i)
    result.pieces[kFine ? 1 : 0].block[i] = finely_rounded<T>(square_of(rows, i)).low;
  return result;
}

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

// A warp starts to copy a block to its place in a tile.
template <class Shared>
__device__ __forceinline__ void fetch_block(Shared& tile, int row, int column,
                                            const StoredBlock& block) {
  const int lane = cuda::lane_index();
  cuda::copy_async<16>(
      tile.address(16 * row, 16 * column, Shared::offset(lane % 16, lane / 16 * 8)),
      reinterpret_cast<const uint4*>(&block) + lane, true);
}

// A block's rows of the inputs and results, from its first token.
template <class T>
struct Lines {
  cuda::GlobalTile<const T> q, k, values;
  cuda::GlobalTile<T> results;
};

template <Pass kPass, class T, int kWidth>
__device__ __forceinline__ void fetch(Stage<T, kWidth>& stage, const Params& params,
                                      const Lines<T>& lines, int first, int64_t chunk) {
  constexpr bool kReads = kPass != Pass::kStates;
  const int warp = thread_index() / 32;
  if (params.decayed == nullptr) {
    cuda::load_tile_async<kSweepThreads>(stage.tiles[kKeys], lines.k.from(first, 0));
    if (kReads) cuda::load_tile_async<kSweepThreads>(stage.tiles[kQueries], lines.q.from(first, 0));
  } else {
    constexpr int kAcross = kWidth / 16, kBlocks = kSide * kAcross;
    const StoredBlock* own = params.decayed_of(chunk, 0, kQueries) + warp;
#pragma unroll
    for (int i = kReads ? 0 : kBlocks; i < kDecayedTiles * kBlocks; i += kSweepWarps) {
      fetch_block(stage.tiles[i / kBlocks], i % kBlocks / kAcross + warp / kAcross, warp % kAcross,
                  own[i]);
    }
  }
  cuda::load_tile_async<kSweepThreads>(stage.values, lines.values.from(first, 0));
  const Prepared& prepared = params.prepared[chunk];
  for (int i = warp; i < Triangle::kBlocks; i += kSweepWarps) {
    const int row = i >= 6 ? 3 : i >= 3 ? 2 : min(i, 1), column = i - Triangle::index(row, 0);
    fetch_block(stage.z, row, column, prepared.z[0].blocks[i]);
    if (kReads) fetch_block(stage.p, row, column, prepared.p[0].blocks[i]);
  }
  const int piece = kSweepThreads - 1 - thread_index();
  if (piece < static_cast<int>(sizeof(Factors) / 16)) {
    cuda::copy_async<16>(cuda::shared_address(&stage.factors) + 16 * piece,
                         reinterpret_cast<const uint4*>(&prepared.factors) + piece, true);
  }
}

// A block's slice of a state in global memory, which may be absent.
struct Slice {
  StridedMatrix matrix;
  int rows, keys;

  // Calls body(i, element) for the thread's elements.
  template <int kWidth, class Body>
  __device__ __forceinline__ void for_each(const Body& body) const {
    if (matrix.data == nullptr) return;
    const int row = own_channels<kSlice>() + cuda::lane_row();
    float* own = &entry(matrix, row, cuda::lane_column());
    const int64_t down = 8 * matrix.row_stride, across = matrix.column_stride;
#pragma unroll
    for (int i = 0; i < kWidth / 2; i += 4, own += 8 * across) {
      if (cuda::column_of(i) >= keys) break;
      if (row < rows) body(i, own[0]), body(i + 1, own[across]);
      if (row + 8 < rows) body(i + 2, own[down]), body(i + 3, own[down + across]);
    }
  }
};

struct SweepParams : Params {
  bool summarises;

  // The blocks of a head. A summary of states has one more, for the transition.
  [[nodiscard]] FASTATTN_PORTABLE int32_t parts(Pass pass) const {
    return slices() + (summarises && pass == Pass::kStates ? 1 : 0);
  }
};

// Where a block starts from and where it ends.
struct Course {
  Slice from, to, copy;
  bool is_transition;  // the state that an identity becomes without values
  bool is_needed;
};

template <Pass kPass>
__device__ __forceinline__ Course course_of(const SweepParams& params, const Work& work, int part) {
  constexpr bool kBack = kPass == Pass::kGradients;
  const DeltaBackwardProblem& p = params.problem;
  const auto& [transitions, states, gradients] = params.summaries;
  const int width = params.width, first_row = part * kSlice;
  const auto summary = [&](float* array, int rows, int first) {
    const int64_t index = int64_t{work.place} * p.heads + work.head;
    return Slice{{array, FASTATTN_DTYPE_FLOAT32, (index * rows + first) * width, width, 1},
                 rows - first,
                 width};
  };
  const auto given = [&](const StridedMatrix& matrix) {
    return Slice{matrix.from(first_row, 0), p.value_size - first_row, p.key_size};
  };
  const Slice linked = summary(kBack ? gradients : states, 16 * params.value_blocks(), first_row);
  const bool is_first = (kBack ? work.after : work.before) == 0;
  const bool is_last = (kBack ? work.before : work.after) == 0;
  if (part == params.slices()) {
    return {{}, summary(transitions, width, 0), {}, true, !is_last || gradients != nullptr};
  }
  if (params.summarises) return {{}, linked, {}, false, !is_last};
  const Slice from = work.place >= 0 ? linked : given(state_of(kBack ? p.dout : p.in, work));
  if (kPass == Pass::kStates) return {from, {}, {}, false, true};
  return {from, is_last ? given(state_of(kBack ? p.din : p.out, work)) : Slice{},
          is_first ? given(params.kept.of(work.sequence, work.head)) : Slice{}, false, true};
}

// With two buffers:
//
//   wait: copies (n)   store results (n - 1)   load (n + 1), in their place   step (n)
//
// A thread loads only pieces of `values` that it has stored itself. With one buffer, it loads chunk
// n there, and waits again.
template <class Machine, class T, int kWidth, Pass kPass>
__global__ void __launch_bounds__(kSweepThreads, 1)
    delta_sweep_kernel(const __grid_constant__ SweepParams params) {
  constexpr bool kBack = kPass == Pass::kGradients;
  constexpr int kStages = Machine::kStages;
  auto& stages = cuda::dynamic_shared<Stage<T, kWidth>[kStages]>();
  const DeltaBackwardProblem& p = params.problem;
  const int block = static_cast<int>(blockIdx.x), part = block % params.parts(kPass);
  const Work work = find_work(params.division, block / params.parts(kPass));
  if (!work.active) return;
  const Course course = course_of<kPass>(params, work, part);
  if (!course.is_needed) return;

  const int first_value = part * kSlice;
  const int values = course.is_transition ? 0 : p.value_size - first_value;
  const auto keys = [&](const Rows& rows) {
    return cuda::GlobalTile<const T>{rows.row<T>(work.sequence, work.start, work.head / p.group()),
                                     rows.token_stride, work.length, p.key_size};
  };
  const Rows &inputs = kBack ? p.dy : p.v, &results = kBack ? p.dv : p.y;
  const Lines<T> lines{keys(p.q),
                       keys(p.k),
                       {inputs.row<T>(work.sequence, work.start, work.head) + first_value,
                        inputs.token_stride, work.length, values},
                       {results.row<T>(work.sequence, work.start, work.head) + first_value,
                        results.token_stride, work.length, values}};
  const int count = ceil_div(work.length, kTokens);
  const int64_t first_chunk = work.checkpoint(0, kTokens, p.heads);
  const auto index_at = [&](int n) { return kBack ? count - 1 - n : n; };
  const auto chunk_at = [&](int n) { return first_chunk + int64_t{index_at(n)} * p.heads; };

  for (auto& stage : stages) {  // the blocks above the diagonals stay zero
    for (int i = thread_index(); i < static_cast<int>(sizeof(stage.z) / 16); i += kSweepThreads)
      reinterpret_cast<uint4*>(&stage.z)[i] = reinterpret_cast<uint4*>(&stage.p)[i] = {};
  }
  cuda::Fragment<kWidth> state{};
  const int own_row = own_channels<kSlice>() + cuda::lane_row();
#pragma unroll
  for (int i = 0; kPass == Pass::kStates && i < kWidth / 2; ++i) {
    const int key = cuda::lane_column() + cuda::column_of(i);
    if (course.is_transition && key == own_row + 8 * cuda::half_of(i)) state.x[i] = 1;
  }
  course.from.for_each<kWidth>([&](int i, float from) { state.x[i] = from; });
  if constexpr (std::is_same_v<T, cuda::Half> && kPass != Pass::kStates)
    course.copy.for_each<kWidth>([&](int i, float& to) { to = state.x[i]; });

  const int warp = cuda::warp_index();
  const bool is_busy =
      16 * (warp / Machine::kWarps * Machine::kWarps) < (course.is_transition ? kWidth : values);
  const int saved = params.summarises || 16 * warp >= values ? -1 : first_value / 16 + warp;
  bool overflows = false;
#pragma unroll 1
  for (int n = 1 - kStages; n <= count; ++n) {
    cuda::wait_for_own_copies();
    Machine::publish();
    __syncthreads();
    Stage<T, kWidth>& spare = stages[(n + kStages - 1) % kStages];
    if (kPass != Pass::kStates && n > 0 && !params.summarises) {
      cuda::for_each_piece<kSweepThreads>(
          spare.values, lines.results.from(index_at(n - 1) * kTokens, 0),
          [](uint32_t from, const T* to, bool exists) {
            const uint4 piece = cuda::load_shared_16(from);
            if (exists) cuda::store_global(reinterpret_cast<uint4*>(const_cast<T*>(to)), piece);
          });
    }
    const int next = n + kStages - 1;
    if (next < count) fetch<kPass>(spare, params, lines, index_at(next) * kTokens, chunk_at(next));
    if (kStages == 1) cuda::finish_copies();
    if (n < 0 || n == count || !is_busy) continue;

    Stage<T, kWidth>& stage = stages[n % kStages];
    const auto take = [&]<bool kFine>(std::bool_constant<kFine>) {
      const Step<Machine, T, kWidth, kFine> step{params, stage, chunk_at(n), saved};
      if constexpr (kBack) {
        step.retreat(state);
      } else {
        overflows |= step.template advance<kPass == Pass::kOutputs>(state);
      }
    };
    if (cuda::uniform(stage.factors.fine ? 1 : 0) != 0) {
      take(std::true_type{});
    } else {
      take(std::false_type{});
    }
  }
  if (overflows || overflowed<T>(state))
    params.overflows[work.sequence * p.heads + work.head] = true;
  course_of<kPass>(params, work, part).to.template for_each<kWidth>([&](int i, float& to) {
    to = state.x[i];
  });
}

template <class Machine>
void sweep(const Params& params, Pass pass, bool summarises, const Launch& launch) {
  const SweepParams own{params, summarises};
  const Division& division = params.division;
  const int64_t heads = summarises ? int64_t{division.places} * division.heads : division.blocks();
  cuda::with_16_bit_type(params.problem.dtype, [&](auto type) {
    with_width(params.width, [&](auto width) {
      using T = decltype(type);
      constexpr int kWidth = decltype(width)::value;
      constexpr int kBytes = Machine::kStages * sizeof(Stage<T, kWidth>);
      static_assert(kBytes <= Machine::kSharedBytes);
      const cuda::Grid grid{heads * own.parts(pass), kSweepThreads, kBytes};
      if (pass == Pass::kOutputs) {
        cuda::launch_kernel<delta_sweep_kernel<Machine, T, kWidth, Pass::kOutputs>>(
            grid, launch.stream, own);
      } else if (pass == Pass::kStates) {
        cuda::launch_kernel<delta_sweep_kernel<Machine, T, kWidth, Pass::kStates>>(
            grid, launch.stream, own);
      } else {
        cuda::launch_kernel<delta_sweep_kernel<Machine, T, kWidth, Pass::kGradients>>(
            grid, launch.stream, own);
      }
    });
  });
}

}  // namespace fastattn::recurrence::delta
