// The products of scores with tokens, on tensor cores. Reading the scores is their cost.
//
// The layout is a parameter. A Job describes a block's work: its own tile of queries or keys, and
// the other side, which it streams. Positions count from the job's first query and first key.
//
//   Token, Score                          the two 16-bit types
//   ScoreTile, scores(query, key)         as SkewedTile, and what its methods take for a step
//   tokens(axis, position, feature)       a GlobalTile of at least 16 rows
//   load(tile, axis, position, feature)   starts to copy a TokenTile
//   streamed, features, scale
#pragma once

#include "core/portable.h"
#include "core/sequences.h"
#include "cuda/ptx/mma.cuh"

namespace fastattn {

inline constexpr int kProductThreads = 128;
// A step covers this many queries, keys and features. A block owns one tile of queries, or if it
// writes keys, one tile of those.
inline constexpr int kProductQueries = 64, kProductKeys = 128, kProductFeatures = 64;

template <class T>
using TokenTile = cuda::Tile<T, 64, kProductFeatures>;

struct ProductStep {
  int outer, inner, stage;
};

// Runs two nested loops, with each step's loads under the previous step's work:
//
//   load(n + 1)   wait: copies (n)   compute(n)   wait: every warp is done with buffer n
template <class Load, class Compute>
__device__ __forceinline__ void pipeline(int outer_count, int inner_count, const Load& load,
                                         const Compute& compute) {
  ProductStep step{0, 0, 0};
  load(step);
  cuda::commit_copies();
#pragma unroll 1
  while (step.outer < outer_count) {
    const bool wraps = step.inner + 1 == inner_count;
    const ProductStep next{wraps ? step.outer + 1 : step.outer, wraps ? 0 : step.inner + 1,
                           step.stage ^ 1};
    if (next.outer < outer_count) load(next);
    cuda::commit_copies();
    cuda::finish_copy_groups<1>();
    compute(step, wraps);
    __syncthreads();
    step = next;
  }
}

// queries = scores . keys, or keys = scores^T . queries
template <class Job, Axis kOutput>
struct TokensProduct {
  using T = typename Job::Token;
  static constexpr int kResident = kOutput == Axis::kKeys ? 4 : 3;
  static constexpr bool kWritesKeys = kOutput == Axis::kKeys;
  static constexpr int kFragments = kWritesKeys ? 2 : 1;  // of 16 rows, for each warp
  static constexpr int kHalves = kWritesKeys ? 1 : 2;     // of 64 streamed tokens, in a step

  struct Shared {
    TokenTile<T> tokens[2][kHalves];  // also stage the output
    typename Job::ScoreTile scores[2];
  };

  static __device__ __forceinline__ void run(const Job& job) {
    Shared& shared = cuda::dynamic_shared<Shared>();
    const int warp = cuda::warp_index(), row = 16 * kFragments * warp;
    const auto first_token = [](const ProductStep& step, int half) {
      return 64 * (step.inner * kHalves + half);
    };
    const auto scores_of = [&](const ProductStep& step) {
      return kWritesKeys ? job.scores(first_token(step, 0), 0)
                         : job.scores(0, first_token(step, 0));
    };
    const bool idle = job.tokens(kOutput, row, 0).rows <= 0;
    cuda::Fragment<kProductFeatures> sums[kFragments] = {};

    const auto load = [&](const ProductStep& step) {
      shared.scores[step.stage].load_async(scores_of(step));
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        const int token = first_token(step, half), feature = step.outer * kProductFeatures;
        if (token >= job.streamed) continue;
        job.load(shared.tokens[step.stage][half], kWritesKeys ? Axis::kQueries : Axis::kKeys, token,
                 feature);
      }
    };
    const auto compute = [&](const ProductStep& step, bool complete) {
      const auto& tile = shared.scores[step.stage];
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        if (first_token(step, half) >= job.streamed || idle) continue;
        const auto scores = [&](int f, int at) {
          if constexpr (kWritesKeys) {
            return tile.columns_block(scores_of(step), row + 16 * f, at);
          } else {
            return tile.rows_block(scores_of(step), row, 64 * half + at);
          }
        };
        cuda::multiply_add<cuda::Sum::kDownRows, typename Job::Score>(
            sums, scores, shared.tokens[step.stage][half]);
      }
      if (!complete) return;
      __syncthreads();
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        sums[f].scale(job.scale);
        cuda::store_rows(job.tokens(kOutput, row + 16 * f, step.outer * kProductFeatures), sums[f],
                         shared.tokens[step.stage][0], 16 * warp);
        sums[f] = {};
      }
    };
    pipeline(ceil_div(job.features, kProductFeatures), max(ceil_div(job.streamed, 64 * kHalves), 1),
             load, compute);
  }
};

}  // namespace fastattn
