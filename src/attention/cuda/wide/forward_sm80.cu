// Forward for wide heads with mma.sync. Two warps share 16 rows: both compute the scores, and each
// sums half of the columns.
//
// The tiles take turns, as K and V or as the keys of a latent cache. Each wait is for the whole
// block, and frees the tile before:
//
//   wait: K(n), load a tile   Q.Kt(n)   softmax(n)   unless latent, wait: V(n), load a tile P.V(n)
#include "attention/cuda/wide/forward_launch.cuh"
#include "attention/cuda/wide/packed_rows.cuh"
#include "cuda/ptx/mma.cuh"

namespace fastattn::attention {

template <class T>
class WideBlock<T, ForwardSm80Wide> {
 public:
  static constexpr int kRows = ForwardSm80Wide::kQueries, kKeys = ForwardSm80Wide::kKeys;
  static constexpr int kThreads = 128, kStages = 3, kColumns = kMaxValueDim / 2;
  using Params = WideParams;
  using Tile = cuda::Tile<T, kKeys, kMaxHeadDim>;

  struct Shared {
    cuda::Tile<T, kRows, kMaxHeadDim> q;  // also stages the output
    Tile tiles[kStages];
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
    const Range tiles = rows.tiles<kKeys>(split);
    const int warp = cuda::warp_index(), row = warp % 2 * 16, column = warp / 2 * kColumns;

    // Two warps copy each tile, in turn with the other two.
    const int shift = params.is_latent ? 0 : 1;
    const int first = warp % 2 * 8, kv_head = rows.kv_head();
    const auto own_key = [&](int turn) {
      return (tiles.begin + ((2 * turn + warp / 2) >> shift)) * kKeys + first;
    };
    KeyLookups<8> lookups;
    const auto load = [&](int index) {
      if (tiles.begin + (index >> shift) < tiles.end && warp / 2 == index % 2) {
        const KeyRows<8, kOptions> keys(p, kv_head,
                                        lookups.at(p, rows.sequence(), index / 2, own_key));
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
    rows.load_queries<8>(shared.q, 8 * warp);
#pragma unroll 1
    for (int index = 0; index < kStages - 1; ++index) load(index);

    const PackedWeights<T> weigher(params, rows, row);
    OnlineSoftmax softmax(score_unit<kOptions>(p));
    Fragment<kColumns> out[1] = {};
    for_each_key_tile<kKeys, 1, true>(tiles, &softmax, out, [&](int tile) {
      const Tile& k = take();
      Fragment<kKeys> scores[1] = {};
#pragma unroll 3
      for (int slab = 0; 64 * slab < p.head_dim; ++slab) {
        const auto queries = [&](int, int at) {
          return cuda::load_left<Sum::kAlongRows>(shared.q.slab(slab), row, at);
        };
        cuda::multiply_add<Sum::kAlongRows>(scores, queries, k.slab(slab));
      }
      const auto weights = weigher.weigh(softmax, scores[0], tile * kKeys);
      softmax.rescale(out[0]);
      cuda::multiply_add<Sum::kDownRows>(
          out, [&](int, int) { return weights.block[0]; }, params.is_latent ? k : take(), column);
    });
    cuda::finish_copies();
    rows.store(out[0], rows.finish(softmax, row, split, column == 0), row, column, split, shared.q);
  }
};

template struct WideForward<ForwardSm80Wide>;

}  // namespace fastattn::attention
