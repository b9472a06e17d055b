// Float32 attention backward. A block owns a tile of keys, and streams the queries of every head
// that uses them. It adds to dq itself, unless the call is deterministic.
//
// Above 128 features, dK and dV would not fit a warp's registers. Then two warps share 16 keys: one
// computes S and the other dP, they exchange those, and each sums half of the features.
#include <type_traits>

#include "attention/cuda/common/gradient_passes.h"
#include "attention/cuda/fp32/gradient.cuh"
#include "attention/cuda/fp32/kernels.h"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention::fp32 {
namespace {

struct WideTiles {
  StreamedTile<kNarrowDim> streamed[2];
  Tile<kStreamed, kOwned> ds;
  float4 exchange[2][Scores::kSize / 4][kThreads];
};

// For a card with room for K and V too.
struct RoomyTiles : WideTiles {
  Tile<kOwned, kNarrowDim> owned[2];
};

template <int kDim, bool kRoomy = false>
class BackwardBlock {
 public:
  static constexpr bool kWide = kDim > 128;
  static constexpr int kSides = kWide ? 2 : 1, kBlockThreads = kSides * kThreads;
  static constexpr int kResident = kWide ? 1 : kDim == 64 ? 3 : 2;
  static constexpr bool kHoldsKeys = kRoomy || !kWide;
  using Shared =
      std::conditional_t<kRoomy, RoomyTiles, std::conditional_t<kWide, WideTiles, Tiles<kDim, 2>>>;
  static_assert(sizeof(Shared) <= (kRoomy ? kHopperSharedBytes : kPortableSharedBytes));

  __device__ __forceinline__ BackwardBlock(const BackwardParams& params, const Work& work)
      : params_(params),
        p_(params.problem),
        work_(work),
        shared_(cuda::dynamic_shared<Shared>()),
        first_row_(first_warp_row(params.problem)),
        side_(kWide ? cuda::warp_index() / kWarps : 0) {}

  // Each wait is for the whole block. dS takes the place of Q, for want of room:
  //
  //   wait: dO(n)   load Q(n)   dP   wait: Q(n)   S, dS, dV, dK
  //   wait   load dO(n + 1)   store dS   wait   dQ
  //
  // With two sides it has its own:
  //
  //   wait: dO, Q (n)   S or dP   wait: the other   dS, dV, dK
  //   wait   load dO, Q (n + 1)   store dS   wait   dQ
  __device__ __forceinline__ void run() {
    const int splits = params_.division.splits;
    auto& [q, dout] = shared_.streamed;
    if constexpr (kHoldsKeys) {
      shared_.owned[0].template load_async<kBlockThreads>(keys(p_.k));
      shared_.owned[1].template load_async<kBlockThreads>(values(p_.v));
    }
    Steps<true> steps(p_, work_, static_cast<int>(blockIdx.x % splits), splits);
    const auto site_of_step = [&] {
      return Site{work_.sequence, steps.head(), work_.tile * kOwned + first_row_, steps.column()};
    };
    if (steps.any()) load_ahead(site_of_step());
    const PhiloxKey key = dropout_key<kAllFeatures>(p_.dropout);
    RowSums<kDim / kSides> dk, dv;

#pragma unroll 1
    while (steps.any()) {
      const Site site = site_of_step();
      bool works = meets_band<true>(p_.band, site);
      Scores scores, gradient;
      multiply(site, works, scores, gradient);
      works = works &&
              differentiate<true, true>(p_, site, key, ColumnStatistics<kDim>{q}, scores, gradient);
      if (works) {
        dv.add(scores, dout, first_column(p_.value_dim), columns(p_.value_dim));
        dk.add(gradient, q, first_column(p_.head_dim), columns(p_.head_dim));
      }

      steps.advance(p_, work_);
      const bool any_works = __syncthreads_or(works ? 1 : 0) != 0;
      if (steps.any()) load_ahead(site_of_step());
      if (p_.deterministic || !any_works) continue;
      if (side_ == 0) store_ds(works ? gradient : Scores{});
      __syncthreads();
      add_dq(site);
    }
    cuda::wait_for_own_copies();
    dk.store(result(0, keys(p_.dk)), {p_.scale, p_.scale});
    dv.store(result(1, values(p_.dv)), {p_.dropout.keep_scale, p_.dropout.keep_scale});
  }

 private:
  [[nodiscard]] __device__ __forceinline__ GlobalRows keys(const Rows& rows) const {
    return key_rows<float>(p_, rows, work_.sequence, work_.head, work_.tile * kOwned);
  }
  [[nodiscard]] __device__ __forceinline__ GlobalRows values(const Rows& rows) const {
    return keys(rows).with_columns(p_.value_dim);
  }
  [[nodiscard]] __device__ __forceinline__ GlobalRows queries(const Rows& rows,
                                                              const Site& site) const {
    return query_rows<float>(p_, rows, work_.sequence, site.head, site.column);
  }

  // This warp's share of the features of dK or dV. It may be empty.
  static __device__ __forceinline__ int side_columns(int features) {
    return kWide ? ceil_div(features, 2 * kRun) * kRun : features;
  }
  [[nodiscard]] __device__ __forceinline__ int first_column(int features) const {
    return side_ * side_columns(features);
  }
  [[nodiscard]] __device__ __forceinline__ int columns(int features) const {
    return min(side_columns(features), features - first_column(features));
  }
  [[nodiscard]] __device__ __forceinline__ GlobalRows result(int index,
                                                             const GlobalRows& rows) const {
    const GlobalRows all = destination(params_.division, static_cast<int>(blockIdx.x), index,
                                       first_row_, rows.from(first_row_, 0));
    return {all.data + first_column(all.columns), all.stride, all.rows, columns(all.columns)};
  }

  __device__ __forceinline__ void load_q(const Site& site) {
    shared_.streamed[0].template load_async<kBlockThreads>(queries(p_.q, site));
    ColumnStatistics<kDim>{shared_.streamed[0]}.load_async(params_.buffers, site);
  }
  __device__ __forceinline__ void load_ahead(const Site& site) {
    shared_.streamed[1].template load_async<kBlockThreads>(
        queries(p_.dout, site).with_columns(p_.value_dim));
    if constexpr (kWide) load_q(site);
  }

  // With two sides: this one's rows of K or V.
  [[nodiscard]] __device__ __forceinline__ auto owned_rows() const {
    if constexpr (kHoldsKeys) {
      return SharedOwned<kDim>(shared_.owned[side_], first_row_);
    } else {
      return GlobalOwned(
          keys(side_ == 0 ? p_.k : p_.v).with_columns(side_ == 0 ? p_.head_dim : p_.value_dim),
          first_row_);
    }
  }

  // K.Qt and V.dOt, if the warp `works`. The whole block calls it.
  __device__ __forceinline__ void multiply(const Site& site, bool works, Scores& scores,
                                           Scores& gradient) {
    const int head_dim = works ? p_.head_dim : 0, value_dim = works ? p_.value_dim : 0;
    cuda::finish_copies();
    if constexpr (kWide) {
      const Scores own =
          dot_rows<true>(owned_rows(), shared_.streamed[side_], side_ == 0 ? head_dim : value_dim);
      const uint32_t thread = threadIdx.x % kThreads;
#pragma unroll
      for (int i = 0; i < Scores::kSize; i += 4)
        shared_.exchange[side_][i / 4][thread] = {own.x[i], own.x[i + 1], own.x[i + 2],
                                                  own.x[i + 3]};
      __syncthreads();
#pragma unroll
      for (int i = 0; i < Scores::kSize; ++i) {
        scores.x[i] = element(shared_.exchange[0][i / 4][thread], i % 4);
        gradient.x[i] = element(shared_.exchange[1][i / 4][thread], i % 4);
      }
    } else {
      load_q(site);
      gradient = dot_rows<true>(SharedOwned<kDim>(shared_.owned[1], first_row_),
                                shared_.streamed[1], value_dim);
      cuda::finish_copies();
      scores = dot_rows<true>(SharedOwned<kDim>(shared_.owned[0], first_row_), shared_.streamed[0],
                              head_dim);
    }
  }

  // With queries for rows.
  [[nodiscard]] __device__ __forceinline__ auto& ds_tile() const {
    if constexpr (kWide) {
      return shared_.ds;
    } else {
      return shared_.streamed[0];
    }
  }

  __device__ __forceinline__ void store_ds(const Scores& gradient) {
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      auto* row = reinterpret_cast<float*>(ds_tile().rows[lane_column() + column_of(i)].chunks);
      row[first_row_ + lane_row() + 8 * half_of(i)] = gradient.x[i];
    }
  }

  // Gives a function that reads four features of every fourth owned key in turn. A key past the
  // length has no dS, so an earlier one may stand for it.
  [[nodiscard]] __device__ __forceinline__ auto read_keys(int first, int feature) const {
    if constexpr (!kHoldsKeys) {
      const GlobalRows k = keys(p_.k);
      return [at = k.from(min(first, k.rows - 1), min(feature, k.columns - 4))]() mutable {
        const float4 chunk = __ldg(reinterpret_cast<const float4*>(at.data));
        at.data += at.rows > 4 ? 4 * at.stride : 0;
        at.rows -= 4;
        return chunk;
      };
    } else {
      return [&k = shared_.owned[0], key = first - 4, feature]() mutable {
        return k.at(key += 4, feature);
      };
    }
  }

  // A warp takes 16 queries and a run of features at a time. The order of the keys in the sum suits
  // ldmatrix, and that of the features lets four lanes add to 64 neighbouring bytes.
  __device__ __forceinline__ void add_dq(const Site& site) {
    const int warp = first_row_ / 16 + kWarps * side_, first_query = warp % 2 * 16;
    const int lane = lane_index(), chunk = lane_row() / 2 + lane_row() % 2 * 4;
    const GlobalRows dq = queries(p_.dq, site).from(first_query, 0);
    if (dq.rows <= 0) return;
    const uint32_t ds =
        cuda::shared_address(&ds_tile().rows[first_query + lane % 16].chunks[lane / 16]);
#pragma unroll 1
    for (int run = warp / 2 * kRun; run < p_.head_dim; run += kSides * kWarps / 2 * kRun) {
      auto next_key = read_keys(lane % 4, run + 4 * chunk);
      Fragment<kRun> sums;
#pragma unroll
      for (int first = 0; first < kOwned; first += 16) {
        const cuda::Block left[2] = {cuda::load_matrices<false>(ds + 4 * first),
                                     cuda::load_matrices<false>(ds + 4 * (first + 8))};
        float4 right[4];
#pragma unroll
        for (float4& term : right) term = next_key();
        const Fragment<kRun> part =
            cuda::multiply_split(cuda::SplitBlock::of([&](int half, int term) {
                                   return __uint_as_float(left[term / 2].x[term % 2 * 2 + half]);
                                 }),
                                 [&](int n, int term) { return element(right[term], n); });
#pragma unroll
        for (int i = 0; i < kRun / 2; ++i)
          sums.x[i] = first == 0 ? part.x[i] : sums.x[i] + part.x[i];
      }
      sums.scale(p_.scale);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const GlobalRows to = dq.from(lane_row() + 8 * half_of(i), run + i % 2 * 16 + lane % 4 * 4);
        if (to.rows > 0 && to.columns > 0)
          cuda::add_to(to.data, {sums.x[i], sums.x[i + 4], sums.x[i + 8], sums.x[i + 12]});
      }
    }
  }

  const BackwardParams& params_;
  const BackwardProblem& p_;
  const Work& work_;
  Shared& shared_;
  int first_row_, side_;
};

template <class Block>
__global__ void __launch_bounds__(Block::kBlockThreads, Block::kResident)
    backward_kernel(const __grid_constant__ BackwardParams params) {
  Work work;
  if (find_work(params.division.schedule, blockIdx.x / params.division.splits, work))
    Block(params, work).run();
}

struct Scratch {
  DividedTiles queries, keys;
  GradientBuffers buffers;
};

template <int kDim>
Scratch make_scratch(const BackwardProblem& p, WorkspaceCutter& cutter) {
  Scratch scratch{};
  if (p.deterministic) {
    scratch.queries = divide(p, Result::kDq, kDqResident<kDim>, cutter);
  } else {
    scratch.queries.tiles = schedule_queries(p, cutter, kOwned);
  }
  scratch.keys = divide(p, Result::kDkDv, BackwardBlock<kDim>::kResident, cutter);
  scratch.buffers = GradientBuffers::by_query(p, cutter);
  return scratch;
}

}  // namespace

template <int kDim, bool kRoomy>
uint64_t Backward<kDim, kRoomy>::workspace_size(const BackwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  make_scratch<kDim>(problem, cutter);
  return cutter.bytes();
}

template <int kDim, bool kRoomy>
void Backward<kDim, kRoomy>::launch(const BackwardProblem& problem, const Launch& launch) {
  using Block = BackwardBlock<kDim, kRoomy>;
  WorkspaceCutter cutter(launch.workspace);
  const auto [queries, keys, buffers] = make_scratch<kDim>(problem, cutter);
  begin_sinks_gradient(problem, buffers, launch.stream);
  prepare_backward(problem, {queries.tiles, keys.tiles}, launch);
  find_statistics(problem, queries.tiles.schedule, buffers, launch.stream);
  cuda::launch_kernel<backward_kernel<Block>>(
      {keys.division.slots(), Block::kBlockThreads, sizeof(typename Block::Shared)}, launch.stream,
      BackwardParams{problem, keys.division, buffers});
  combine_splits(problem, keys.division, problem.dk, problem.dv, launch.stream);
  if (problem.deterministic)
    find_ordered_dq<kDim>({problem, queries.division, buffers}, launch.stream);
  bias_gradient(problem, buffers, launch.stream);
  end_sinks_gradient(problem, buffers, launch.stream);
}

template struct Backward<64>;
template struct Backward<128>;
template struct Backward<256>;
#if FASTATTN_HAS_SM90
template struct Backward<256, true>;
#endif

}  // namespace fastattn::attention::fp32
