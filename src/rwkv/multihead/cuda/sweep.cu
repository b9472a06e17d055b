// The chunked recurrence from a block's first token to its last.
#include "rwkv/multihead/cuda/state.cuh"

namespace fastattn::rwkv::multihead {
namespace {

template <class T, int kVersion>
struct Shared {
  Chunk<T, kVersion> chunk;
  Tile v;
  Tile other;  // y on its way out, or dy
};

// Calls body(first, values) for each chunk, once its matrices are ready. body may write
// shared.other, which before() then finds complete, as it finds what fetch_more(first) asked for.
template <bool kReads, class T, int kVersion, class Fetch, class Before, class Body>
__device__ __forceinline__ void for_each_chunk(Shared<T, kVersion>& shared, const Problem& problem,
                                               const Work& work, const Fetch& fetch_more,
                                               const Before& before, const Body& body) {
  const auto fetch = [&](int first) {
    if (first >= work.length) return;
    shared.chunk.template fetch<kReads>(problem, work, first);
    fetch_tile(shared.v, problem.v, work, first, problem.size);
    fetch_more(first);
  };
  fetch(0);
  shared.chunk.start(problem, work);
  for (int first = 0; first < work.length; first += kChunk) {
    cuda::finish_copies();
    before(first);
    shared.chunk.template decay_keys<kReads>(problem);
    const Block values = by_channel(shared.v, own_channels());
    __syncthreads();
    fetch(first + kChunk);
    shared.chunk.template fill_matrices<kReads>(first / kChunk);
    body(first, values);
  }
}

struct Nothing {
  __device__ __forceinline__ void operator()(int /*first*/) const {}
};

template <class T, int kVersion>
__global__ void __launch_bounds__(kChunkThreads, 4)
    outputs_kernel(const __grid_constant__ ChunkedParams params) {
  auto& shared = cuda::dynamic_shared<Shared<T, kVersion>>();
  const Problem& problem = params.problem;
  const int block = static_cast<int>(blockIdx.x);
  fill_outputs(problem, params.division, block, params.faults);
  const Work work = find_work(params.division, block);
  if (!work.active) return;

  StateRows state = load_state(problem, work, problem.in, params.summaries.states);
  const auto flush_before = [&](int first) {
    if (first > 0) flush_tile(shared.other, problem.y, work, first - kChunk, problem.size);
  };
  for_each_chunk<true>(
      shared, problem, work, Nothing{}, flush_before, [&](int, const Block& values) {
        store_by_channel(shared.other, rounded<T>(advance<true>(state, shared.chunk, &values)));
      });
  __syncthreads();
  flush_before(round_up(work.length, kChunk));
  if (work.after == 0) store_state(state, state_of(problem.out, work), problem.size);
}

template <class T, int kVersion>
__global__ void __launch_bounds__(kChunkThreads, 4)
    checkpoints_kernel(const __grid_constant__ ChunkedParams params) {
  auto& shared = cuda::dynamic_shared<Shared<T, kVersion>>();
  const Problem& problem = params.problem;
  const Work work = find_work(params.division, static_cast<int>(blockIdx.x));
  if (!work.active) return;

  StateRows state = load_state(problem, work, problem.in, params.summaries.states);
  for_each_chunk<false>(
      shared, problem, work, Nothing{}, Nothing{}, [&](int first, const Block& values) {
        store_rounded(params.checkpoints[work.checkpoint(first, kChunk, problem.heads)],
                      cuda::pack<T>(state));
        advance<false>(state, shared.chunk, &values);
      });
}

// The transition is the state that an identity becomes without values. That run's outputs say how
// each y depends on the first state, and so give the gradient that the segment's own dy send to it.
template <class T, int kVersion, bool kGradients>
__global__ void __launch_bounds__(kChunkThreads, kGradients ? 2 : 4)
    summaries_kernel(const __grid_constant__ ChunkedParams params) {
  auto& shared = cuda::dynamic_shared<Shared<T, kVersion>>();
  const BackwardProblem& problem = params.problem;
  const Work work = find_work(params.division, static_cast<int>(blockIdx.x));
  if (!work.active) return;

  StateRows fresh{}, transition, gradient{};  // the gradient is [key, value]
#pragma unroll
  for (int i = 0; i < StateRows::kSize; ++i) transition.x[i] = row_of(i) == column_of(i) ? 1 : 0;
  Block dy[kWidth / 16];
  for_each_chunk<kGradients>(
      shared, problem, work,
      [&](int first) {
        if (kGradients) fetch_tile(shared.other, problem.dy, work, first, problem.size);
      },
      [&](int) {
#pragma unroll
        for (int i = 0; kGradients && i < kWidth / 16; ++i)
          dy[i] = by_channel(shared.other, 16 * i);
      },
      [&](int, const Block& values) {
        advance<false>(fresh, shared.chunk, &values);
        const Block y = rounded<T>(advance<kGradients>(transition, shared.chunk, nullptr));
#pragma unroll
        for (int i = 0; kGradients && i < kWidth / 16; ++i)
          add_product<T>(&gradient.x[8 * i], y, dy[i]);
      });

  const auto& [transitions, states, gradients] = params.summaries;
  store_state(transition, summary_of(transitions, work, problem.heads), kWidth);
  store_state(fresh, summary_of(states, work, problem.heads), kWidth);
  if (kGradients)
    store_state(gradient, summary_of(gradients, work, problem.heads).transposed(), kWidth);
}

}  // namespace

void sweep(Sweep kind, const ChunkedParams& params, const Launch& launch) {
  with_chunk_types(params.problem, [&](auto type, auto version) {
    using T = decltype(type);
    constexpr int kVersion = decltype(version)::value;
    const Division& division = params.division;
    const cuda::Grid all{division.blocks(), kChunkThreads, sizeof(Shared<T, kVersion>)};
    const cuda::Grid segments{int64_t{division.places} * division.heads, kChunkThreads,
                              all.shared_bytes};
    void* stream = launch.stream;
    switch (kind) {
      case Sweep::kSummaries:
        return cuda::launch_kernel<summaries_kernel<T, kVersion, false>>(segments, stream, params);
      case Sweep::kSummariesWithGradients:
        return cuda::launch_kernel<summaries_kernel<T, kVersion, true>>(segments, stream, params);
      case Sweep::kOutputs:
        return cuda::launch_kernel<outputs_kernel<T, kVersion>>(all, stream, params);
      case Sweep::kCheckpoints:
        return cuda::launch_kernel<checkpoints_kernel<T, kVersion>>(all, stream, params);
    }
  });
}

}  // namespace fastattn::rwkv::multihead
