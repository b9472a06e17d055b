// The chunked recurrence from a block's first token to its last.
#include "recurrence/cuda/state.cuh"

namespace fastattn::recurrence {
namespace {

template <class T, int kVersion, Sweep kSweep>
struct Shared {
  Chunk<T, kVersion, kSweep> chunk;
  Tile<T> v;
  Tile<T> other;  // y on its way out, or dy
};

// Calls body(first, values, fine) for each chunk, once its matrices are ready. `fine` is a
// constant: whether the chunk has low pieces. body may write shared.other, which before() then
// finds complete, as it finds what fetch_more(tokens) asked for. Returns the largest of 0 and the
// thread's log_decay.
template <class Shared, class Fetch, class Before, class Body>
__device__ __forceinline__ float for_each_chunk(Shared& shared, const BackwardProblem& problem,
                                                const Work& work, const Fetch& fetch_more,
                                                const Before& before, const Body& body) {
  using Own = decltype(shared.chunk);
  const auto fetch = [&](int first) {
    if (first >= work.length) return;
    const Tokens tokens{first, work.length, problem.size};
    shared.chunk.fetch(problem, tokens);
    fetch_tile(shared.v, shared.chunk.streams.v, tokens);
    fetch_more(tokens);
  };
  shared.chunk.start(problem, work);
  fetch(0);
  float highest = 0;
  for (int first = 0; first < work.length; first += kChunk) {
    cuda::finish_copies();
    before(first);
    shared.chunk.decay_keys(problem, highest);
    const Block values = by_channel(shared.v, own_channels());
    __syncthreads();
    const bool fine =
        shared.chunk.fill_matrices(problem, first / kChunk, [&] { fetch(first + kChunk); });
    if (Own::kAdapts && fine) {
      body(first, values, std::bool_constant<Own::kErases>{});
    } else {
      body(first, values, std::bool_constant<Own::kAlwaysFine>{});
    }
  }
  return highest;
}

struct Nothing {
  __device__ __forceinline__ void operator()(auto /*where*/) const {}
};

template <class T, int kVersion>
__global__ void __launch_bounds__(kChunkThreads, 4)
    outputs_kernel(const __grid_constant__ ChunkedParams params) {
  auto& shared = cuda::dynamic_shared<Shared<T, kVersion, Sweep::kOutputs>>();
  const BackwardProblem& problem = params.problem;
  const int block = static_cast<int>(blockIdx.x);
  cuda::wait_for_previous_kernel();
  fill_outputs(problem, params.division, block);
  const Work work = find_work(params.division, block);
  if (!work.active) return;

  StateRows state = load_state(problem, work, problem.in, params.summaries.states);
  const auto flush_before = [&](int first) {
    if (first > 0)
      flush_tile(shared.other, shared.chunk.streams.y, {first - kChunk, work.length, problem.size});
  };
  Watch<T> watch;
  const auto body = [&]<bool kFine>(int, const Block& values, std::bool_constant<kFine>) {
    const Square y = advance<true, kFine>(state, shared.chunk, &values).y;
    watch.see(y);
    store_by_channel(shared.other, rounded<T>(y));
  };
  watch.highest = for_each_chunk(shared, problem, work, Nothing{}, flush_before, body);
  watch.see(state);
  const bool sound = watch.report(params.findings, work, problem.heads);
  flush_before(round_up(work.length, kChunk));
  if (sound && work.after == 0) store_state(state, state_of(problem.out, work), problem.size);
}

template <class T, int kVersion>
__global__ void __launch_bounds__(kChunkThreads, 4)
    checkpoints_kernel(const __grid_constant__ ChunkedParams params) {
  auto& shared = cuda::dynamic_shared<Shared<T, kVersion, Sweep::kCheckpoints>>();
  const BackwardProblem& problem = params.problem;
  const Work work = find_work(params.division, static_cast<int>(blockIdx.x));
  if (!work.active) return;

  StateRows state = load_state(problem, work, problem.in, params.summaries.states);
  for_each_chunk(shared, problem, work, Nothing{}, Nothing{},
                 [&](int first, const Block& values, auto) {
                   const int64_t at = work.checkpoint(first, kChunk, problem.heads);
                   store_rounded<T>(params.checkpoints[at], state);
                   const auto u = advance<false, kVersion == 7>(state, shared.chunk, &values).u;
                   if constexpr (kVersion == 7) {
                     store_rounded(params.recalled[at].high, thread_index() / 32, u.high);
                     store_rounded(params.recalled[at].low, thread_index() / 32, u.low);
                   }
                 });
}

// The transition is the state that an identity becomes without values. That run's outputs say how
// each y depends on the first state, and so give the gradient that the segment's own dy send to it.
template <class T, int kVersion, Sweep kSweep>
__global__ void __launch_bounds__(kChunkThreads, kSweep == Sweep::kSummaries ? 4 : 2)
    summaries_kernel(const __grid_constant__ ChunkedParams params) {
  constexpr bool kGradients = kSweep == Sweep::kSummariesWithGradients;
  auto& shared = cuda::dynamic_shared<Shared<T, kVersion, kSweep>>();
  const BackwardProblem& problem = params.problem;
  const Work work = find_work(params.division, static_cast<int>(blockIdx.x));
  if (!work.active) return;

  StateRows fresh{}, transition, gradient{};  // the gradient is [key, value]
#pragma unroll
  for (int i = 0; i < StateRows::kSize; ++i) transition.x[i] = row_of(i) == column_of(i) ? 1 : 0;
  Block dy[kWidth / 16];
  for_each_chunk(
      shared, problem, work,
      [&](Tokens tokens) {
        if (kGradients) fetch_tile(shared.other, shared.chunk.streams.dy, tokens);
      },
      [&](int) {
#pragma unroll
        for (int i = 0; kGradients && i < kWidth / 16; ++i)
          dy[i] = by_channel(shared.other, 16 * i);
      },
      [&]<bool kFine>(int, const Block& values, std::bool_constant<kFine>) {
        advance<false, kFine>(fresh, shared.chunk, &values);
        const Square y = advance<kGradients, kFine>(transition, shared.chunk, nullptr).y;
#pragma unroll
        for (int i = 0; kGradients && i < kWidth / 16; ++i)
          add_product<T>(&gradient.x[8 * i], rounded_to<T, kFine>(y), dy[i]);
      });

  const auto& [transitions, states, gradients] = params.summaries;
  store_state(transition, summary_of(transitions, work, problem.heads), kWidth);
  store_state(fresh, summary_of(states, work, problem.heads), kWidth);
  if (kGradients)
    store_state(gradient, summary_of(gradients, work, problem.heads).transposed(), kWidth);
}

}  // namespace

template <Sweep kSweep>
void sweep(const ChunkedParams& params, const Launch& launch) {
  with_chunk_types(params.problem, [&](auto type, auto version) {
    using T = decltype(type);
    constexpr int kVersion = decltype(version)::value;
    const Division& division = params.division;
    cuda::Grid grid{division.blocks(), kChunkThreads, sizeof(Shared<T, kVersion, kSweep>)};
    if constexpr (kSweep == Sweep::kOutputs) {
      grid.overlaps_previous = launch.overlaps;
      cuda::launch_kernel<outputs_kernel<T, kVersion>>(grid, launch.stream, params);
    } else if constexpr (kSweep == Sweep::kCheckpoints) {
      cuda::launch_kernel<checkpoints_kernel<T, kVersion>>(grid, launch.stream, params);
    } else {
      grid.blocks = int64_t{division.places} * division.heads;
      cuda::launch_kernel<summaries_kernel<T, kVersion, kSweep>>(grid, launch.stream, params);
    }
  });
}

template void sweep<Sweep::kSummaries>(const ChunkedParams&, const Launch&);
template void sweep<Sweep::kSummariesWithGradients>(const ChunkedParams&, const Launch&);
template void sweep<Sweep::kOutputs>(const ChunkedParams&, const Launch&);
template void sweep<Sweep::kCheckpoints>(const ChunkedParams&, const Launch&);

}  // namespace fastattn::recurrence
