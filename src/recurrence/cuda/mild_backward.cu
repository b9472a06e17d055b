// WKV-7's gradients by wgmma, for blocks whose decays are all mild. See chunk.cuh for the names.
//
// Let c be the running product of a chunk's decays. Here it is safe to divide by, so there are no
// levels: R = r c, A = a c of the token before, K = k / c and B = b / c, and each M is a plain
// product of two of those. With G the state's gradient times P:
//
//   dU = B . G' + Mrb' . dY;   dZ = (I - Mab)^-T . dU;   dV = K . G' + Mrk' . dY + Mak' . dZ
//   G += dY' . R + dZ' . A
//   dR = dY . S + dMrk . K + dMrb . B, with dMrk = dY . V' and dMrb = dY . U'; dA likewise of dZ
//   dK = V . G + dMrk' . R + dMak' . A; dB likewise of U
//
// One warpgroup copies and another computes. The rows of its products are the values, and then the
// keys. Their columns are the tokens of both readers, or of both writers.
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/product_sum.cuh"
#include "recurrence/cuda/backward.cuh"

namespace fastattn::recurrence {
namespace {

using cuda::along_rows;
using cuda::down_rows;
using cuda::finish_products;
using cuda::start_sum;
using cuda::term;

using T = cuda::Bfloat;  // float16 lacks the range for K and B
// The copying warpgroup comes first, as the copies count threads from 0.
constexpr int kThreads = 2 * cuda::kWarpgroupThreads;
constexpr int kCopyingRegisters = 32, kComputingRegisters = 256 - kCopyingRegisters;

// Products take the two as one tile of 32 rows.
using Pair = Tile<T, kNarrow>[2];
using Both = cuda::Fragment<2 * kChunk>;
using Left = cuda::PackedFragment<T, kChunk>;
using WideLeft = cuda::PackedFragment<T, kNarrow>;
using FineLeft = Pieces<T, kChunk, true>;

// The first columns in Shared::matrices: of the readers r and a, and from there of the low pieces.
constexpr int kOfR = 0, kOfA = kChunk, kLow = 2 * kChunk;

struct MildStage {
  Pair dread;       // dY and dZ
  Pair written[2];  // V and U, by piece
  RoundedState<kNarrow> state;
  Recalled<kNarrow> u;
};

struct Shared {
  Given<T, 2, kNarrow> given;
  MildStage stages[2];
  Pair readers[2], writers[2];  // by piece
  // A row for each token of a writer. First M, where kOfA gets the system's solution, and then dM.
  Pair matrices;
  GradientTiles<T, 2, kNarrow> results;
  RoundedState<kNarrow> gradient;
  alignas(16) System system;
  alignas(16) float total[kNarrow];
  Streams streams;

  __device__ __forceinline__ MildStage& stage(uint32_t token) { return stages[token / kChunk % 2]; }
};

// Both warpgroups call it.
__device__ __forceinline__ void meet() { cuda::NamedBarrier{2, kThreads}.sync(); }

// The copying one arrives when it is done with the results of the chunk before.
__device__ __forceinline__ cuda::NamedBarrier stored() { return {3, kThreads}; }

// These count in the computing warpgroup.
__device__ __forceinline__ int own_warp() { return own_channels<kNarrow>() / 16; }

// After it, products see what the warps have written.
__device__ __forceinline__ void publish() {
  cuda::fence_async_proxy();
  cuda::NamedBarrier{1, cuda::kWarpgroupThreads}.sync();
}

struct RunningSums {
  Square before;  // over the earlier tokens
  float total[2];
};

__device__ __forceinline__ RunningSums add_up(const Square& terms) {
  RunningSums sums{};
#pragma unroll
  for (int i = 0; i < 8; i += 2) {
    float& total = sums.total[cuda::half_of(i)];
    float group = terms.x[i] + terms.x[i + 1], before = total;
#pragma unroll
    for (int step = 1; step < 4; step *= 2) {
      const float other = __shfl_xor_sync(cuda::kAllLanes, group, step);
      if ((cuda::lane_index() & step) != 0) before += other;
      group += other;
    }
    sums.before.x[i] = before, sums.before.x[i + 1] = before + terms.x[i];
    total += group;
  }
  return sums;
}

// A warp's keys, as [channel, token].
struct MildKeys {
  Square factors[2];  // c, and c of the token before
  Square readers[2], writers[2];
};

// Fills the readers, the writers and the total.
__device__ __forceinline__ MildKeys scale_keys(Shared& shared, const Problem& problem) {
  Square log2 = shared.given.log_decays(problem);
  log2.scale(cuda::kLog2E);
  const RunningSums sums = add_up(log2);
  MildKeys keys;
  Square inverse;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float through = sums.before.x[i] + log2.x[i];
    keys.factors[0].x[i] = cuda::fast_exp2(through);
    keys.factors[1].x[i] = cuda::fast_exp2(sums.before.x[i]);
    inverse.x[i] = cuda::fast_exp2(-through);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (cuda::lane_column() == 0)
      shared.total[row_of<kNarrow>(2 * half)] = cuda::fast_exp2(sums.total[half]);
  }
#pragma unroll
  for (int p = 0; p < 2; ++p) {
    keys.readers[p] = times(widened<T>(own_by_channel(shared.given.readers[p])), keys.factors[p]);
    keys.writers[p] = times(widened<T>(own_by_channel(shared.given.writers[p])), inverse);
  }
  const auto store = [](Pair(&pieces)[2], int p, const Square& vectors) {
    const auto [high, low] = finely_rounded<T>(vectors);
    store_by_channel(pieces[0][p], high);
    store_by_channel(pieces[1][p], low);
  };
#pragma unroll
  for (int p = 0; p < 2; ++p)
    store(shared.readers, p, keys.readers[p]), store(shared.writers, p, keys.writers[p]);
  return keys;
}

// In the products that give M and dM, a warp has eight tokens of one writer: their high pieces in
// its first eight rows, and their low pieces in the others.
struct WriterRows {
  int writer = own_warp() / 2, first = own_warp() % 2 * 8;

  [[nodiscard]] __device__ __forceinline__ int token() const { return first + cuda::lane_row(); }

  [[nodiscard]] __device__ __forceinline__ WideLeft load(const Pair (&pieces)[2]) const {
    const int lane = cuda::lane_index();
    const auto& tile = pieces[lane / 8 % 2][writer];
    WideLeft left;
#pragma unroll
    for (int i = 0; i < kNarrow / 16; ++i) {
      left.block[i] = cuda::load_matrices<false>(
          tile.address(first, 16 * i, tile.offset(lane % 8, lane / 16 * 8)));
    }
    return left;
  }

  // The thread's entries, in pairs that are eight columns apart. Token t's r sees the writes up to
  // its own, and its a those before.
  [[nodiscard]] __device__ __forceinline__ Square entries(const Both& product) const {
    Square result;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int at = i / 2 * 4 + i % 2, reader = i / 4, t = column_of(at) - reader * kChunk;
      result.x[i] = t >= token() + reader ? product.x[at] + product.x[at + 2] : 0;
    }
    return result;
  }

  template <int kReaders>
  __device__ __forceinline__ void store(Pair& matrices, const Square& entries) const {
    const auto& tile = matrices[writer];
    const uint32_t inner = tile.offset(cuda::lane_row(), cuda::lane_column());
    const FineLeft rounded = split<T, true>(entries);
#pragma unroll
    for (int piece = 0; piece < 2; ++piece) {
#pragma unroll
      for (int i = 0; i < 2 * kReaders; ++i) {
        cuda::store_shared(tile.address(first, kLow * piece + 8 * i, inner),
                           rounded.pieces[piece].block[0].x[i]);
      }
    }
  }
};

// Mrk and Mrb go to the matrices, and Mak and Mab to the system.
__device__ __forceinline__ void store_products(Shared& shared, const Both& products) {
  const WriterRows rows;
  const Square entries = rows.entries(products);
  rows.store<1>(shared.matrices, entries);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    shared.system[cuda::lane_column() + i / 2 * 8 + i % 2]
                 [(1 - rows.writer) * kChunk + rows.token()] = entries.x[4 + i];
  }
}

// One warp does it.
__device__ __forceinline__ void store_solution(Shared& shared) {
  const auto column = split<T, true>(solved_column(shared.system));
  const auto& tile = shared.matrices[1 - cuda::lane_index() / kChunk];
  const uint32_t inner = tile.offset(cuda::lane_index() % kChunk, 0);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    cuda::store_shared(tile.address(0, kOfA + i / 2 * kLow + i % 2 * 8, inner),
                       column.pieces[i / 2].block[i % 2].x);
  }
}

// The warp's keys of a state, as [key, value].
__device__ __forceinline__ WideLeft own_keys(const RoundedState<kNarrow>& state) {
  WideLeft left;
#pragma unroll
  for (int i = 0; i < kNarrow / 16; ++i)
    left.block[i] = load_transposed(state.blocks[i][own_warp()]);
  return left;
}

// Takes the state's gradient through the chunk, and leaves G and dZ. Returns dV.
//
//   M, dV and dU of G   wait: all warps   those of dY, G of dY   one warp solves   wait: all warps
//   dV and dZ of dU   G of dZ
__device__ __forceinline__ Block retreat_mildly(StateRows<kNarrow>& gradient, Shared& shared,
                                                MildStage& stage, bool solves) {
  const auto &readers = shared.readers, &writers = shared.writers;
  const auto matrices = along_rows(shared.matrices[0]);
  WideLeft writer_rows = WriterRows{}.load(writers);
  decay(gradient, shared.total);
  auto [high, low] = split<T, true>(gradient).pieces;
  Both products, dvalues;
  start_sum<false>(products, term(writer_rows, along_rows(readers[0][0])),
                   term(writer_rows, along_rows(readers[1][0])));
  start_sum<false>(dvalues, term(high, along_rows(writers[0][0])),
                   term(high, along_rows(writers[1][0])), term(low, along_rows(writers[0][0])));
#pragma unroll
  for (int i = 0; i < kNarrow / 16; ++i)
    store_block(shared.gradient.blocks[own_warp()][i], high.block[i]);
  Left dy{own_by_channel(stage.dread[0])};
  finish_products<1>(products);
  store_products(shared, products);
  publish();

  start_sum<true>(dvalues, term(dy, matrices, kOfR), term(dy, matrices, kOfR + kLow));
  start_sum<true>(gradient, term(dy, down_rows(readers[0][0])), term(dy, down_rows(readers[1][0])));
  if (solves) store_solution(shared);
  finish_products<1>(dvalues);
  auto [du, du_low] = split<T, true>(square_of(dvalues, 1)).pieces;
  publish();

  start_sum<true>(dvalues, term(du, matrices, kOfA), term(du, matrices, kOfA + kLow),
                  term(du_low, matrices, kOfA));
  finish_products<0>(dvalues, gradient);
  auto [dz, dz_low] = split<T, true>(square_of(dvalues, 1)).pieces;
  store_by_channel(stage.dread[1], dz.block[0]);
  const Block dv = rounded<T>(square_of(dvalues, 0));
  start_sum<true>(gradient, term(dz, down_rows(readers[0][1])), term(dz, down_rows(readers[1][1])),
                  term(dz_low, down_rows(readers[0][1])));
  return dv;
}

// Of R and A, of K and B, and of the first token's log_decay.
struct ScaledGradients {
  Both readers, writers;
  float first_decay[2];
};

//   dM, the products with S and G   wait: all warps   the products with dM
__device__ __forceinline__ ScaledGradients sum_mildly(Shared& shared, const MildStage& stage,
                                                      const MildKeys& keys) {
  const WriterRows rows;
  WideLeft written = rows.load(stage.written), state = own_keys(stage.state),
           gradient = own_keys(shared.gradient);
  Square overlap{};
#pragma unroll
  for (int i = 0; i < kNarrow / 16; ++i)
    add_product<T>(overlap.x, state.block[i], gradient.block[i]);
  float diagonal[2] = {diagonal_entry(overlap, 0), diagonal_entry(overlap, 1)};
  Both products;
  ScaledGradients result;
  start_sum<false>(products, term(written, along_rows(stage.dread[0])));
  start_sum<false>(result.readers, term(state, along_rows(stage.dread[0])));
  start_sum<false>(result.writers, term(gradient, along_rows(stage.written[0][0])),
                   term(gradient, along_rows(stage.written[1][0])));
  finish_products<2>(products);
  rows.store<2>(shared.matrices, rows.entries(products));
  cuda::fence_async_proxy();

  // The first token's decay is a factor of all terms with S, and of no others.
  finish_products<1>(result.readers);
  float sums[2]{};
#pragma unroll
  for (int i = 0; i < Both::kSize; ++i) {
    float& sum = sums[cuda::half_of(i)];
    sum = fmaf(result.readers.x[i], keys.readers[i / 8].x[i % 8], sum);
  }
  const auto own = [](const Pair(&pieces)[2], int p) {
    return FineLeft{{{own_by_channel(pieces[0][p])}, {own_by_channel(pieces[1][p])}}};
  };
  auto [k, k_low] = own(shared.writers, 0).pieces;
  auto [b, b_low] = own(shared.writers, 1).pieces;
  auto [r, r_low] = own(shared.readers, 0).pieces;
  auto [a, a_low] = own(shared.readers, 1).pieces;
  cuda::pin(sums);
  stored().sync();

  const auto& [of_k, of_b] = shared.matrices;
  const auto matrices = along_rows(of_k);
  start_sum<true>(result.readers, term(k, down_rows(of_k)), term(k, down_rows(of_k, kLow)),
                  term(k_low, down_rows(of_k)), term(b, down_rows(of_b)),
                  term(b, down_rows(of_b, kLow)), term(b_low, down_rows(of_b)));
  start_sum<true>(result.writers, term(r, matrices, kOfR), term(r, matrices, kOfR + kLow),
                  term(r_low, matrices, kOfR), term(a, matrices, kOfA),
                  term(a, matrices, kOfA + kLow), term(a_low, matrices, kOfA));
#pragma unroll
  for (int half = 0; half < 2; ++half)
    result.first_decay[half] = cuda::lanes_sum<4>(sums[half]) + diagonal[half];
  finish_products<0>(result.readers, result.writers);
  return result;
}

// Stores dr, da, dk and db, and returns dlog_decay. From one token to the next, that loses the
// terms that end at the first and gains those that start there. With mild decays the difference is
// not much smaller than they are.
__device__ __forceinline__ Square unscale(const ScaledGradients& gradients, const MildKeys& keys,
                                          GradientTiles<T, 2, kNarrow>& results) {
  Square inverse, of_a, changes;
#pragma unroll
  for (int i = 0; i < 8; ++i) inverse.x[i] = cuda::fast_reciprocal(keys.factors[0].x[i]);
#pragma unroll
  for (int p = 1; p >= 0; --p) {
    const Square dreader = square_of(gradients.readers, p),
                 dwriter = square_of(gradients.writers, p);
    store_by_channel(results.dreaders[p], rounded<T>(times(dreader, keys.factors[p])));
    store_by_channel(results.dwriters[p], rounded<T>(times(dwriter, inverse)));
    if (p == 1) of_a = times(dreader, keys.readers[1]);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& change = changes.x[i];
      change = p == 1 ? -of_a.x[i] : fmaf(-dreader.x[i], keys.readers[0].x[i], change);
      change = fmaf(dwriter.x[i], keys.writers[p].x[i], change);
    }
  }
  Square dlog_decay = add_up(changes).before;
#pragma unroll
  for (int i = 0; i < 8; ++i)  // a reads before its own token's decay
    dlog_decay.x[i] += gradients.first_decay[cuda::half_of(i)] - of_a.x[i];
  return dlog_decay;
}

// The chunks go from last to first.
//
//   copying:    meet   load values (n - 1)   meet   load keys (n - 1)   store (n + 1)   wait: loads
//   computing:  meet   scale the keys (n)    meet   values (n)   keys (n)   wait: stored   results
__device__ __forceinline__ void copy(Shared& shared, const ChunkedParams& params, int length) {
  const BackwardProblem& problem = params.problem;
  const Streams& streams = shared.streams;
  const auto from = [&](int first) { return Tokens{first, length, problem.size}; };
  for (MildStage& stage : shared.stages)  // V has no low piece
    reinterpret_cast<uint4*>(&stage.written[1][0])[thread_index()] = {};
#pragma unroll 1
  for (int next = round_up(length, kChunk) - kChunk; next >= -kChunk; next -= kChunk) {
    if (next >= 0) {
      MildStage& stage = shared.stage(next);
      fetch_saved<7>(stage.state, stage.u, params, streams.checkpoint(next, problem.heads));
      fetch_tile(stage.written[0][0], streams.v, from(next));
      fetch_tile(stage.dread[0], streams.dy, from(next));
    }
    meet();
    if (next >= 0) shared.given.fetch<true>(problem, streams, from(next));
    shared.results.flush(problem, streams, from(next + 2 * kChunk));
    if (next + kChunk < length) stored().arrive();
    cuda::wait_for_own_copies();
    cuda::fence_async_proxy();
    meet();
  }
  shared.results.flush(problem, streams, from(0));
}

__device__ __forceinline__ void compute(Shared& shared, const ChunkedParams& params,
                                        const Work& work, int length) {
  const BackwardProblem& problem = params.problem;
  StateRows<kNarrow> gradient =
      load_state<kNarrow>(problem, work, problem.dout, params.summaries.gradients);
  meet();
  for (int first = round_up(length, kChunk) - kChunk; first >= 0; first -= kChunk) {
    MildStage& stage = shared.stage(first);
    meet();
    const FineBlock u{as_left(stage.u.high[own_warp()]), as_left(stage.u.low[own_warp()])};
    const MildKeys keys = scale_keys(shared, problem);
    store_by_channel(stage.written[0][1], u.high);
    store_by_channel(stage.written[1][1], u.low);
    cuda::fence_async_proxy();
    meet();
    const bool solves = cuda::uniform(own_warp()) == first / kChunk % 4;
    const Block dv = retreat_mildly(gradient, shared, stage, solves);
    publish();
    const ScaledGradients gradients = sum_mildly(shared, stage, keys);
    cuda::pin(gradient.x);
    store_by_channel(shared.results.dv, dv);
    shared.results.store_decay(unscale(gradients, keys, shared.results), problem, shared.streams,
                               {first, length, problem.size});
  }
  meet();
  if (work.before == 0) store_state(gradient, state_of(problem.din, work), problem.size);
}

__global__ void __launch_bounds__(kThreads, 2)
    mild_gradients_kernel(const __grid_constant__ ChunkedParams params) {
  cuda::release_next_kernel();
  auto& shared = cuda::dynamic_shared<Shared>();
  const Work work = find_work(params.division, static_cast<int>(blockIdx.x));
  if (cuda::uniform(work.active && params.mild[blockIdx.x] ? 1 : 0) == 0) return;
  shared.streams.locate(params.problem, work);
  const int length = cuda::uniform(work.length);
  if (cuda::warp_index() < cuda::kWarpgroupThreads / 32) {
    cuda::give_up_registers<kCopyingRegisters>();
    copy(shared, params, length);
  } else {
    cuda::take_registers<kComputingRegisters>();
    compute(shared, params, work, length);
  }
}

}  // namespace

void sweep_back_mildly(const ChunkedParams& params, const Launch& launch) {
  static_assert(2 * sizeof(Shared) < kHopperSharedBytes);
  cuda::launch_kernel<mild_gradients_kernel>({params.division.blocks(), kThreads, sizeof(Shared)},
                                             launch.stream, params);
}

}  // namespace fastattn::recurrence
