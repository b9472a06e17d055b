// The chunked backward pass, from a block's last token to its first. See chunk.cuh for the names.
#pragma once

#include "recurrence/cuda/state.cuh"

namespace fastattn::recurrence {

// What is needed to the end of a chunk, while the next one arrives.
template <class T, int kWidth>
struct Stage {
  Tile<T, kWidth> v, dy;
};

// What the warps that hold values leave for those that hold keys.
template <class T, int kWidth>
struct Handover {
  RoundedState<kWidth> gradient;  // of the state after the chunk
  Tile<T, kWidth> dz;             // with Z = A . S' + Mak . V
};

// A chunk's results on their way out.
template <class T, int kPairs, int kWidth>
struct GradientTiles {
  Tile<T, kWidth> dreaders[kPairs], dwriters[kPairs], dv, dlog_decay;

  // A float32 gradient goes straight out.
  __device__ __forceinline__ void store_decay(const Square& gradient, const Problem& problem,
                                              const Streams& streams, Tokens tokens) {
    if (problem.decay_dtype != FASTATTN_DTYPE_FLOAT32)
      return store_by_channel(dlog_decay, rounded<T>(gradient));
    const Stream stream = streams.dlog_decay;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (tokens.has(column_of(i), row_of<kWidth>(i)))
        *tokens.at<float>(stream, column_of(i), row_of<kWidth>(i)) = gradient.x[i];
    }
  }

  __device__ __forceinline__ void flush(const BackwardProblem& problem, const Streams& streams,
                                        Tokens tokens) const {
    if (tokens.first >= tokens.length) return;
    flush_tile(dreaders[0], streams.dr, tokens);
    flush_tile(dwriters[0], streams.dk, tokens);
    flush_tile(dv, streams.dv, tokens);
    if constexpr (kPairs == 2) {
      flush_tile(dreaders[1], streams.da, tokens);
      flush_tile(dwriters[1], streams.db, tokens);
    }
    if (problem.dlog_decay.data != nullptr && problem.decay_dtype != FASTATTN_DTYPE_FLOAT32)
      flush_tile(dlog_decay, streams.dlog_decay, tokens);
  }
};

template <class T, int kVersion, int kWidth>
struct GradientsShared {
  static constexpr int kPairs = kPairsOf<kVersion>;

  Chunk<T, kVersion, kWidth, Sweep::kGradients> chunk;
  Stage<T, kWidth> stages[2];
  RoundedState<kWidth> state;  // this and u are needed late, and arrive during their own chunk
  Recalled<kWidth> u;
  GradientTiles<T, kPairs, kWidth> results;

  // The handover takes the place of the levels where they have room. WKV-6 has no dz.
  static constexpr bool kInLevels =
      sizeof(chunk.levels) >= (kVersion == 7 ? sizeof(Handover<T, kWidth>) : sizeof(state));
  [[no_unique_address]] std::conditional_t<kInLevels, std::true_type, Handover<T, kWidth>> room;

  __device__ __forceinline__ Handover<T, kWidth>& handover() {
    if constexpr (kInLevels) {
      return reinterpret_cast<Handover<T, kWidth>&>(chunk.levels);
    } else {
      return room;
    }
  }
};

template <int kThreads, class Object>
__device__ __forceinline__ void fetch_whole(Object& to, const Object& from) {
#pragma unroll
  for (int i = 0; i < static_cast<int>(sizeof(Object) / 16); i += kThreads) {
    const int own = i + thread_index();
    cuda::copy_async<16>(cuda::shared_address(&to) + 16 * own,
                         reinterpret_cast<const uint4*>(&from) + own, true);
  }
}

// Starts to copy what the sweep for checkpoints has saved of a chunk.
template <int kVersion, int kWidth>
__device__ __forceinline__ void fetch_saved(RoundedState<kWidth>& state, Recalled<kWidth>& u,
                                            const ChunkedParams& params, int64_t at) {
  constexpr int kThreads = kChunkThreads<kWidth>;
  fetch_whole<kThreads>(state, static_cast<const RoundedState<kWidth>*>(params.checkpoints)[at]);
  if (kVersion == 7)
    fetch_whole<kThreads>(u, static_cast<const Recalled<kWidth>*>(params.recalled)[at]);
}

// The warp's values: takes the gradient through the chunk, and leaves dV and dZ.
template <class T, int kVersion, int kWidth>
__device__ __forceinline__ void retreat(StateRows<kWidth>& gradient,
                                        GradientsShared<T, kVersion, kWidth>& shared,
                                        const Stage<T, kWidth>& stage, Watch<T>& watch) {
  const auto& chunk = shared.chunk;
  store_rounded<T>(shared.handover().gradient, gradient);
  const Block dy = own_by_channel(stage.dy);
  Square dv = read<T>(gradient, chunk.k()), du{};
  if constexpr (kVersion == 7) du = read<T>(gradient, chunk.b());
  add_over_tokens<T>(dv.x, dy, chunk.m(), kRk);
  decay(gradient, chunk.total);
  write<T>(gradient, dy, chunk.r());
  if constexpr (kVersion == 7) {
    add_over_tokens<T>(du.x, dy, chunk.m(), kRb);
    add_over_channels<T>(dv.x, du, chunk.m(), kSolved);
    add_over_channels<T>(du.x, Square{du}, chunk.m(), kInverse);
    const FineBlock dz = finely_rounded<T>(du);
    write<T>(gradient, dz, chunk.a());
    store_by_channel(shared.handover().dz, dz.high);
  }
  watch.see(dv);
  store_by_channel(shared.results.dv, rounded<T>(dv));
}

// The gradients of a warp's keys, as [channel, token].
template <int kPairs>
struct KeyGradients {
  using Matrix = std::conditional_t<kPairs == 2, FineBlock, Block>;

  Square readers[kPairs], writers[kPairs], log_decay;
  Matrix matrices[kPairs][kPairs];  // of M, by reader and writer; only the lower triangles count
};

// The sums over the values: the gradients of R, A, K, B, P and the matrices.
template <class T, int kVersion, int kWidth, int kPairs>
__device__ __forceinline__ KeyGradients<kPairs> sum_over_values(
    GradientsShared<T, kVersion, kWidth>& shared, const Stage<T, kWidth>& stage,
    const Keys<kPairs>& keys) {
  const Handover<T, kWidth>& handover = shared.handover();
  KeyGradients<kPairs> result{};
  Square matrices[kPairs][kPairs]{}, overlap{};
#pragma unroll
  for (int i = 0; i < kWidth / 16; ++i) {
    const Block state = load_transposed(shared.state.blocks[i][thread_index() / 32]);
    const Block gradient = load_transposed(handover.gradient.blocks[i][thread_index() / 32]);
    Block dread[kPairs], written[kPairs];
#pragma unroll
    for (int p = 0; p < kPairs; ++p) {
      dread[p] = by_token(p == 0 ? stage.dy : handover.dz, 16 * i);
      written[p] = p == 0 ? by_token(stage.v, 16 * i) : load_transposed(shared.u.high[i]);
    }
#pragma unroll
    for (int p = 0; p < kPairs; ++p) {
      add_product<T>(result.readers[p].x, state, dread[p]);
      add_product<T>(result.writers[p].x, gradient, written[p]);
#pragma unroll
      for (int q = 0; q < kPairs; ++q) add_product<T>(matrices[p][q].x, dread[p], written[q]);
    }
    if constexpr (kVersion == 7) {
      const Block low = load_transposed(shared.u.low[i]);
      add_product<T>(result.writers[1].x, gradient, low);
#pragma unroll
      for (int p = 0; p < kPairs; ++p) add_product<T>(matrices[p][1].x, dread[p], low);
    }
    add_product<T>(overlap.x, state, gradient);
  }
#pragma unroll
  for (int i = 0; i < kPairs * kPairs; ++i)
    result.matrices[i / kPairs][i % kPairs] =
        rounded_to<T, kVersion == 7>(matrices[i / kPairs][i % kPairs]);

  // P's gradient is the diagonal of `overlap`, and every token's decay is a factor of P.
  const float dtotal[2] = {diagonal_entry(overlap, 0) * keys.total[0],
                           diagonal_entry(overlap, 1) * keys.total[1]};
#pragma unroll
  for (int i = 0; i < 8; ++i) result.log_decay.x[i] = dtotal[cuda::half_of(i)];
  return result;
}

// Below the diagonal `lower`, and above it the transpose of `upper`.
__device__ __forceinline__ Block joined(const Block& lower, const Block& upper) {
  const uint32_t below = entries_where([](int row, int column) { return row > column; });
  const auto both = [&](int i) {
    return (lower.x[i] & below) | (cuda::transposed(upper.x[i]) & ~below);
  };
  return {{both(0), lower.x[1], cuda::transposed(upper.x[1]), both(3)}};
}
__device__ __forceinline__ FineBlock joined(const FineBlock& lower, const FineBlock& upper) {
  return {joined(lower.high, upper.high), joined(lower.low, upper.low)};
}

// Adds to each token the sum of `terms` over the other half of its group.
__device__ __forceinline__ void add_to_other_half(Square& sums, const Square& terms, int level) {
#pragma unroll
  for (int m = 0; m < 4; ++m) {
    float first = terms.x[2 * m + 1], second = terms.x[2 * m];
    if (level > 0) {
      first += second;
      if (level > 1) first += __shfl_xor_sync(cuda::kAllLanes, first, 1);
      const float far = __shfl_xor_sync(cuda::kAllLanes, first, min(level, 2));
      first = second = level == 3 ? first + far : far;
    }
    const int to = 2 * (level == 3 ? m ^ 2 : m);
    sums.x[to] += first, sums.x[to + 1] += second;
  }
}

// Goes back through decay_keys(). A decay's gradient has only the terms that it is a factor of, so
// nothing cancels, however small the decay.
template <class T, int kPairs>
__device__ __forceinline__ void unwind_levels(KeyGradients<kPairs>& gradients,
                                              const Keys<kPairs>& keys) {
  // [t, j]: what j's vector adds to the gradient of t's.
  typename KeyGradients<kPairs>::Matrix meetings[kPairs][kPairs];
#pragma unroll
  for (int i = 0; i < kPairs * kPairs; ++i) {
    const int p = i / kPairs, q = i % kPairs;
    meetings[p][q] = joined(gradients.matrices[p][q], gradients.matrices[q][p]);
  }
#pragma unroll
  for (int level = kLevels - 1; level >= 0; --level) {
    Square terms{};
#pragma unroll
    for (int p = 0; p < kPairs; ++p) {
      auto &reader = gradients.readers[p].x, &writer = gradients.writers[p].x;
      const Square vectors = widened<T>(keys.levels[level][p]);
      Square chosen;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        chosen.x[i] = (is_upper(level, i) ? reader[i] : writer[i]) * keys.other_half[level].x[i];
        terms.x[i] = fmaf(chosen.x[i], vectors.x[i], terms.x[i]);
      }
#pragma unroll
      for (int q = 0; q < kPairs; ++q) {
        add_product<T>(chosen.x, keys.levels[level][q], level_entries(meetings[p][q], level));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        reader[i] = is_upper(level, i) ? chosen.x[i] : reader[i];
        writer[i] = is_upper(level, i) ? writer[i] : chosen.x[i];
      }
    }
    add_to_other_half(gradients.log_decay, terms, level);
  }
}

// The terms of a token with itself. WKV-6 also adds to du.
template <class T, int kVersion, int kWidth, int kPairs>
__device__ __forceinline__ void add_own_terms(
    KeyGradients<kPairs>& gradients, const Keys<kPairs>& keys,
    const Chunk<T, kVersion, kWidth, Sweep::kGradients>& chunk, float (&du)[2]) {
  const uint32_t mask = diagonal_entries();
  const Square r = widened<T>(keys.r);
  auto& dr = gradients.readers[0].x;
  if constexpr (kVersion == 7) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      dr[i] *= keys.decay(i);
      gradients.log_decay.x[i] = fmaf(dr[i], r.x[i], gradients.log_decay.x[i]);
    }
#pragma unroll
    for (int q = 0; q < kPairs; ++q) {
      const auto diagonal = diagonal_blocks(gradients.matrices[0][q], mask);
      add_product<T>(dr, keys.writers[q], diagonal);
      add_product<T>(gradients.writers[q].x, keys.r, diagonal);
    }
  } else {
    const Block diagonal = diagonal_blocks(gradients.matrices[0][0], mask);
    Square from_k{}, from_r{};
    add_product<T>(from_k.x, keys.writers[0], diagonal);
    add_product<T>(from_r.x, keys.r, diagonal);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float u = chunk.bonus[row_of<kWidth>(i)];
      dr[i] = fmaf(u, from_k.x[i], dr[i]);
      gradients.writers[0].x[i] = fmaf(u, from_r.x[i], gradients.writers[0].x[i]);
      du[cuda::half_of(i)] = fmaf(r.x[i], from_k.x[i], du[cuda::half_of(i)]);
    }
  }
}

template <class T, int kVersion, int kWidth>
__global__ void __launch_bounds__(kChunkThreads<kWidth>, kWidth == kNarrow ? 2 : 1)
    gradients_kernel(const __grid_constant__ ChunkedParams params) {
  auto& shared = cuda::dynamic_shared<GradientsShared<T, kVersion, kWidth>>();
  const BackwardProblem& problem = params.problem;
  const int block = static_cast<int>(blockIdx.x);
  fill_gradients(problem, params.division, block, params.parts);
  const Work work = find_work(params.division, block);
  // So that this kernel's end implies the end of sweep_back_mildly().
  if (blockIdx.x + 1 == gridDim.x) cuda::wait_for_previous_kernel();
  if (!work.active || (params.mild != nullptr && params.mild[block])) return;

  const Streams& streams = shared.chunk.streams;
  const auto from = [&](int first) { return Tokens{first, work.length, problem.size}; };
  const auto fetch = [&](int first) {
    if (first < 0) return;
    Stage<T, kWidth>& stage = shared.stages[first / kChunk % 2];
    shared.chunk.fetch(problem, from(first));
    fetch_tile(stage.v, streams.v, from(first));
    fetch_tile(stage.dy, streams.dy, from(first));
  };
  const int last = round_up(work.length, kChunk) - kChunk;
  shared.chunk.start(problem, work);
  fetch(last);
  StateRows<kWidth> gradient =
      load_state<kWidth>(problem, work, problem.dout, params.summaries.gradients);
  float batch_sums[kBatchSums][2]{};
  Watch<T> watch;

  for (int first = last; first >= 0; first -= kChunk) {
    const Stage<T, kWidth>& stage = shared.stages[first / kChunk % 2];
    cuda::finish_copies();
    fetch_saved<kVersion>(shared.state, shared.u, params, streams.checkpoint(first, problem.heads));
    cuda::commit_copies();
    shared.results.flush(problem, streams, from(first + kChunk));
    const auto keys = shared.chunk.decay_keys(problem, watch.highest);
    __syncthreads();
    shared.chunk.fill_matrices(problem, first / kChunk, [&] {
      fetch(first - kChunk);
      cuda::commit_copies();
    });
    retreat(gradient, shared, stage, watch);
    cuda::finish_copy_groups<1>();

    auto gradients = sum_over_values(shared, stage, keys);
    unwind_levels<T>(gradients, keys);
    add_own_terms(gradients, keys, shared.chunk, batch_sums[0]);
#pragma unroll
    for (int p = 0; p < kPairsOf<kVersion>; ++p) {
      watch.see(gradients.readers[p]);
      watch.see(gradients.writers[p]);
      store_by_channel(shared.results.dreaders[p], rounded<T>(gradients.readers[p]));
      store_by_channel(shared.results.dwriters[p], rounded<T>(gradients.writers[p]));
    }
    watch.see(gradients.log_decay);
    if (kVersion == 7 || problem.dlog_decay.data != nullptr) {
      shared.results.store_decay(gradients.log_decay, problem, streams, from(first));
    } else {  // WKV-5's tokens share their decays
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        batch_sums[1][cuda::half_of(i)] +=
            from(first).has(column_of(i), 0) ? gradients.log_decay.x[i] : 0.0F;
      }
    }
  }
  watch.see(gradient);
  const bool sound = watch.report(params.findings, work, problem.heads);
  shared.results.flush(problem, streams, from(0));
  if (sound && work.before == 0) store_state(gradient, state_of(problem.din, work), problem.size);

  if (params.parts == nullptr || work.length == 0) return;
#pragma unroll
  for (int i = 0; i < 2 * kBatchSums; ++i) {
    const float sum = cuda::lanes_sum<4>(batch_sums[i / 2][i % 2]);
    const int channel = row_of<kWidth>(i % 2 * 2);
    if (cuda::lane_column() == 0 && channel < problem.size)
      params.parts[(int64_t{block} * kBatchSums + i / 2) * problem.size + channel] = sum;
  }
}

template <int kWidth>
void sweep_back(const ChunkedParams& params, const Launch& launch) {
  with_chunk_types(params.problem, [&](auto type, auto version) {
    using T = decltype(type);
    constexpr int kVersion = decltype(version)::value;
    constexpr int kBytes = sizeof(GradientsShared<T, kVersion, kWidth>);
    static_assert(kBytes <= (kWidth == kNarrow ? kPortableSharedBytes : kHopperSharedBytes));
    cuda::launch_kernel<gradients_kernel<T, kVersion, kWidth>>(
        {params.division.blocks(), kChunkThreads<kWidth>, kBytes,
         params.mild != nullptr && launch.overlaps},
        launch.stream, params);
  });
}

}  // namespace fastattn::recurrence
