// Forward for wide heads with mma.sync. The warps that share 16 rows each sum some of the columns.
// Two of them each compute all the scores. In a thin tile there are four, which each take a quarter
// of the features and add up their products: backward could not find those bits again.
//
// The tiles take turns, as K and V or as the keys of a latent cache. Each wait is for the whole
// block, and frees the tile before:
//
//   wait: K(n), load a tile   Q.Kt(n)   softmax(n)   unless latent, wait: V(n), load a tile P.V(n)
#include "attention/cuda/wide/forward_launch.cuh"
#include "attention/cuda/wide/packed_rows.cuh"
#include "cuda/ptx/mma.cuh"

namespace fastattn::attention {

template <class T, class Shape>
  requires(Shape::kKeys == 16)
class WideBlock<T, Shape> {
 public:
  static constexpr int kRows = Shape::kQueries, kKeys = Shape::kKeys;
  static constexpr bool kThin = kRows == 16;
  static constexpr int kWarps = 4, kThreads = 32 * kWarps, kStages = kThin ? 4 : 3;
  static constexpr int kRowWarps = kRows / 16, kColumns = kMaxValueDim * kRowWarps / kWarps;
  using Params = WideParams;
  using Tile = cuda::Tile<T, kKeys, kMaxHeadDim>;

  struct Shared {
    cuda::Tile<T, kRows, kMaxHeadDim> q;  // also stages the output
    Tile tiles[kStages];
    float4 quarters[kWarps][2][32];  // of the products, in a thin tile
  };
  static_assert(sizeof(Shared) <= kPortableSharedBytes);

  static void map_keys(Params& /*params*/) {}

  static __device__ __forceinline__ void run(const Params& params) {
    using cuda::Sum;
    const ForwardProblem& p = params.problem;
    Shared& shared = cuda::dynamic_shared<Shared>();
    cuda::wait_for_previous_kernel();
    cuda::release_next_kernel();
    const PackedRows rows(params, blockIdx.x / params.splits);
    if (!rows.found()) return;
    const auto split = static_cast<int>(blockIdx.x % params.splits);
    const Range tiles = rows.template tiles<kKeys>(split);
    const int warp = cuda::warp_index(), row = warp % kRowWarps * 16,
              column = warp / kRowWarps * kColumns;

    // Two warps copy each tile, in turn with the other two.
    const int shift = params.is_latent ? 0 : 1;
    const int first = warp % 2 * 8, kv_head = rows.kv_head();
    const auto own_key = [&](int turn) {
      return (tiles.begin + ((2 * turn + warp / 2) >> shift)) * kKeys + first;
    };
    KeyLookups<8> lookups;
    const auto load = [&](int index) {
      if (tiles.begin + (index >> shift) < tiles.end && warp / 2 == index % 2) {
        const KeyRows<8, kThin ? kPlain : kOptions, kThin> keys(
            p, kv_head, lookups.at(p, rows.sequence(), index / 2, own_key));
        if ((index & shift) == 0) keys.load_keys(shared.tiles[index % kStages], first);
        if ((index & shift) != 0) keys.load_values(shared.tiles[index % kStages], first);
      }
      cuda::commit_copies();
    };
    int taken = 0;
    const auto take = [&]() -> const Tile& {
      cuda::finish_copy_groups<kStages - 2>();
      load(taken + kStages - 1);
      return shared.tiles[taken++ % kStages];
    };
    if (8 * warp < kRows) rows.load_queries<8>(shared.q, 8 * warp);
#pragma unroll 1
    for (int index = 0; index < kStages - 1; ++index) load(index);

    const PackedWeights<T> weigher(params, rows, row);
    OnlineSoftmax softmax(score_unit<kOptions>(p));
    Fragment<kColumns> out[1] = {};
    for_each_key_tile<kKeys, 1, true>(tiles, &softmax, out, [&](int tile) {
      const Tile& k = take();
      Fragment<kKeys> scores = multiply_keys(shared, k, p.head_dim, warp);
      const auto weights = weigher.weigh(softmax, scores, tile * kKeys);
      softmax.rescale(out[0]);
      cuda::multiply_add<Sum::kDownRows>(
          out, [&](int, int) { return weights.block[0]; }, params.is_latent ? k : take(), column);
    });
    cuda::finish_copies();
    rows.store(out[0], rows.finish(softmax, row, split, column == 0), row, column, split, shared.q);
  }

 private:
  static __device__ __forceinline__ Fragment<kKeys> multiply_keys(Shared& shared, const Tile& k,
                                                                  int width, int warp) {
    Fragment<kKeys> scores{};
#pragma unroll 3
    for (int slab = 0; 64 * slab < width; ++slab) {
#pragma unroll
      for (int step = 0; step < (kThin ? 16 : 64); step += 16) {
        const int at = kThin ? 16 * warp : step;
        cuda::mma_block<T, T>(
            scores.x,
            cuda::load_left<cuda::Sum::kAlongRows>(shared.q.slab(slab), warp % kRowWarps * 16, at),
            cuda::load_right<cuda::Sum::kAlongRows>(k.slab(slab), 0, at));
      }
    }
    if constexpr (kThin) {
      const auto& x = scores.x;
      shared.quarters[warp][0][lane_index()] = {x[0], x[1], x[2], x[3]};
      shared.quarters[warp][1][lane_index()] = {x[4], x[5], x[6], x[7]};
      __syncthreads();
      scores = {};
#pragma unroll
      for (int i = 0; i < 2 * kWarps; ++i) {
        const float4 part = shared.quarters[i / 2][i % 2][lane_index()];
        float* const sums = &scores.x[i % 2 * 4];
        sums[0] += part.x, sums[1] += part.y, sums[2] += part.z, sums[3] += part.w;
      }
    }
    return scores;
  }
};

template struct WideForward<ForwardSm80Wide>;
template struct WideForward<ForwardSm80WideThin>;

}  // namespace fastattn::attention
