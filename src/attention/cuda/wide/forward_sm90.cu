// Forward for wide heads on Hopper. The results of 64 rows fill the registers of two warpgroups, so
// those do nothing but P.V, each for half of the columns. A third computes the scores and P, and a
// fourth copies the keys, row by row, from wherever they lie.
//
// There is room for two tiles. Those are K and V:
//
//   producer   wait: tile free, load K(n + 1)       wait: tile free, load V(n + 1)
//   scorer     Q.Kt(n)   softmax(n)                 wait: P free, publish P(n) and the peaks
//   summers    wait: P(n - 1), rescale, P.V(n - 1)  free P and the tile
//
// Or they are two steps' keys of a latent cache. Then, if no option needs the registers, the next
// product's first third runs under the softmax. Its rest lets P.V go first, which frees a tile for
// the step after:
//
//   scorer     start Q.Kt(n + 1)   softmax(n), publish   wait: P free   rest of Q.Kt(n + 1)
//   summers                                              P.V(n)
//   producer                                                            load K(n + 2)
#include "attention/cuda/wide/forward_launch.cuh"
#include "attention/cuda/wide/packed_rows.cuh"
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace fastattn::attention {

template <class T>
class WideBlock<T, ForwardSm90Wide> {
 public:
  static constexpr int kRows = ForwardSm90Wide::kQueries, kKeys = ForwardSm90Wide::kKeys;
  static constexpr int kThreads = 4 * cuda::kWarpgroupThreads, kSummerWarps = 8;
  static constexpr int kThird = kMaxHeadDim / 3,
                       kColumns = kMaxValueDim / 2;  // the last of a summer's results
  using Params = WideParams;

  struct Shared {
    cuda::Tile<T, kRows, kMaxHeadDim> q;  // also stages the output
    cuda::Tile<T, kKeys, kMaxHeadDim> tiles[2];
    cuda::Tile<T, kRows, kKeys> weights;
    // For each pair of rows that a thread has: their peaks, and after the last step their factors.
    float2 by_row[kRows / 2];
    cuda::Ring<2> tile_ring;       // the first tile brings q
    cuda::Barrier first_third[2];  // of each tile of K has come
    cuda::Ring<1> weight_ring;
  };
  static_assert(sizeof(Shared) <= kHopperSharedBytes);

  static __device__ __forceinline__ void run(const Params& params) {
    Shared& shared = cuda::dynamic_shared<Shared>();
    if (threadIdx.x == 0) {
      shared.tile_ring.initialize(cuda::kWarpgroupThreads, kSummerWarps);
      for (cuda::Barrier& third : shared.first_third) third.initialize(cuda::kWarpgroupThreads);
      shared.weight_ring.initialize(cuda::kWarpgroupThreads, kSummerWarps);
    }
    __syncthreads();
    cuda::wait_for_previous_kernel();
    cuda::release_next_kernel();
    const int warp = cuda::warp_index(), row = 16 * (warp % 4);
    if (warp < kSummerWarps) {
      cuda::take_registers<168>();
      sum(params, shared, row, warp / 4 * kColumns);
    } else if (warp < kSummerWarps + 4) {
      cuda::give_up_registers<120>();
      if (params.is_latent && params.is_plain) return score<true>(params, shared, row);
      score<false>(params, shared, row);
    } else {
      cuda::give_up_registers<56>();
      produce(params, shared, row);
    }
  }

 private:
  static __device__ __forceinline__ PackedRows own_rows(const Params& params) {
    return {params, blockIdx.x / params.splits};
  }
  static __device__ __forceinline__ int own_split(const Params& params) {
    return static_cast<int>(blockIdx.x % params.splits);
  }
  static __device__ __forceinline__ bool has_work(const PackedRows& rows) {
    return cuda::uniform(rows.found() ? 1 : 0) != 0;
  }

  template <int kFirst, int kCount, class Tile>
  static __device__ __forceinline__ auto& columns(Tile& tile) {
    return reinterpret_cast<cuda::Tile<T, Tile::kRows, kCount>&>(
        tile.elements[kFirst * Tile::kRows]);
  }

  static __device__ __forceinline__ void produce(const Params& params, Shared& shared, int row) {
    const PackedRows rows = own_rows(params);
    if (!has_work(rows)) return;
    const Range tiles = rows.tiles<kKeys>(own_split(params));
    if (tiles.begin == tiles.end) return;
    const ForwardProblem& p = params.problem;
    using WarpRows = KeyRows<16, kOptions>;
    const auto look_up = [&](int tile) {
      return WarpRows::look_up(p, rows.sequence(), tile * kKeys + row);
    };
    CacheRow own = look_up(tiles.begin), next = look_up(tiles.begin + 1);
    rows.load_queries<16>(shared.q, row);
    if (p.float8_cache) cuda::wait_for_own_copies();
    const int kv_head = rows.kv_head();
    uint32_t step = 0;
#pragma unroll 1
    for (int tile = tiles.begin; tile < tiles.end; ++tile) {
      const WarpRows keys(p, kv_head, own);
      own = next, next = look_up(tile + 2);
      cuda::Barrier& k_full = shared.tile_ring.acquire(step);
      keys.load_keys(columns<0, kThird>(shared.tiles[step % 2]), row);
      shared.first_third[step % 2].arrive_after_loads(keys.converts());
      keys.load_keys(columns<kThird, 2 * kThird>(shared.tiles[step++ % 2]), row, kThird);
      k_full.arrive_after_loads(keys.converts());
      if (params.prefetches && tile + 1 < tiles.end)
        WarpRows(p, kv_head, own).prefetch(!params.is_latent);
      if (params.is_latent) continue;
      cuda::Barrier& v_full = shared.tile_ring.acquire(step);
      keys.load_values(shared.tiles[step++ % 2], row);
      v_full.arrive_after_loads(keys.converts());
    }
    cuda::wait_for_own_copies();
  }

  template <bool kOverlaps>
  static __device__ __forceinline__ void score(const Params& params, Shared& shared, int row) {
    const PackedRows rows = own_rows(params);
    if (!has_work(rows)) return;
    const Range tiles = rows.tiles<kKeys>(own_split(params));
    const PackedWeights<T> weigher(params, rows, row);
    OnlineSoftmax softmax(score_unit<kOptions>(params.problem));
    const int slabs = ceil_div(params.problem.head_dim, 64);
    Fragment<kKeys> products;
    // Past the last tile, it multiplies whatever is there.
    const auto start_first_third = [&](uint32_t step, bool exists) {
      if (exists) shared.first_third[step % 2].wait(step / 2 % 2);
      cuda::fence_async_proxy();
      cuda::start_product(products, cuda::along_rows(columns<0, kThird>(shared.q)),
                          cuda::along_rows(columns<0, kThird>(shared.tiles[step % 2])));
    };
    if constexpr (kOverlaps) {
      start_first_third(0, tiles.begin < tiles.end);
      cuda::finish_products<0>(products);
    }
    uint32_t step = 0;
#pragma unroll 1
    for (int tile = tiles.begin; tile < tiles.end; ++tile, ++step) {
      const uint32_t own = params.is_latent ? step : 2 * step;
      if (kOverlaps && params.x_prio) shared.weight_ring.acquire(step);
      if (!kOverlaps) products = {};
      cuda::pin(products.x);
      shared.tile_ring.wait(own);
      cuda::fence_async_proxy();
#pragma unroll 1
      for (int slab = kOverlaps ? kThird / 64 : 0; slab < slabs; ++slab) {
        cuda::start_product<true>(products, cuda::along_rows(shared.q.slab(slab)),
                                  cuda::along_rows(shared.tiles[own % 2].slab(slab)));
      }
      cuda::finish_products<0>(products);
      Fragment<kKeys> scores = products;
      if constexpr (kOverlaps) {
        cuda::pin(scores.x);
        start_first_third(step + 1, tile + 1 < tiles.end);
      } else if (!params.is_latent) {  // each of these four warps stands for two of the summers',
                                       // which never read K
        shared.tile_ring.release(own), shared.tile_ring.release(own);
      }
      const auto weights = weigher.template weigh<kOverlaps>(softmax, scores, tile * kKeys);
      cuda::Barrier& full = shared.weight_ring.acquire(step);
      __syncwarp();
      cuda::store_fragment(shared.weights, row, 0, weights);
      if (lane_column() == 0) by_row(shared, row) = {softmax.peak(0), softmax.peak(1)};
      cuda::fence_async_proxy();
      full.arrive();
      if constexpr (kOverlaps) cuda::finish_products<0>(products);
    }
    const float2 factors = own_rows(params).finish(softmax, row, own_split(params), true);
    cuda::Barrier& full = shared.weight_ring.acquire(step);
    if (lane_column() == 0) by_row(shared, row) = factors;
    full.arrive();
  }

  static __device__ __forceinline__ void sum(const Params& params, Shared& shared, int row,
                                             int column) {
    if (!has_work(own_rows(params))) return;
    const Range tiles = own_rows(params).template tiles<kKeys>(own_split(params));
    OnlineSoftmax softmax(score_unit<kOptions>(params.problem));
    Fragment<kColumns> out{};
    uint32_t step = 0;
    for_each_key_tile<kKeys, 1, true>(tiles, &softmax, &out, [&](int /*tile*/) {
      const uint32_t own = params.is_latent ? step : 2 * step + 1;
      shared.weight_ring.wait(step);
      softmax.follow(by_row(shared, row));
      softmax.rescale(out);
      shared.tile_ring.wait(own);
      cuda::fence_async_proxy();
      cuda::pin(out.x);
      // ptxas refuses one instruction with more registers than the block began with.
      auto& halves = reinterpret_cast<Fragment<kColumns / 2>(&)[2]>(out);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        cuda::start_product<true>(
            halves[half], cuda::along_rows(shared.weights).lean(),
            cuda::down_rows(shared.tiles[own % 2], column + half * kColumns / 2).lean());
      }
      cuda::finish_products<0>(out);
      __syncwarp();
      shared.tile_ring.release(own);
      shared.weight_ring.release(step++);
    });
    shared.weight_ring.wait(step);
    own_rows(params).store(out, by_row(shared, row), row, column, own_split(params), shared.q);
  }

  static __device__ __forceinline__ float2& by_row(Shared& shared, int row) {
    return shared.by_row[row / 2 + lane_row()];
  }
};

template struct WideForward<ForwardSm90Wide>;

}  // namespace fastattn::attention
