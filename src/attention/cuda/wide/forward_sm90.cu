// Forward for wide heads on Hopper. The results of 64 rows fill the registers of two warpgroups, so
// those do nothing but P.V, each for half of the columns. A third computes the scores and P, and a
// fourth loads the keys: by TMA, or where that cannot, row by row.
//
// There is room for two tiles. Those are K and V:
//
//   producer   wait: tile free, load K(n + 1)       wait: tile free, load V(n + 1)
//   scorer     Q.Kt(n)   softmax(n)                 wait: P free, publish P(n) and the peaks
//   summers    wait: P(n - 1), rescale, P.V(n - 1)  free P and the tile
//
// Or they are two steps' keys of a latent cache, which serve as V too.
#include "attention/cuda/sm90/tensor_maps.cuh"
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
  static constexpr int kColumns = kMaxValueDim / 2;  // of a summer's results
  using Params = WideParams;

  struct Shared {
    cuda::Tile<T, kRows, kMaxHeadDim> q;  // also stages the output
    cuda::Tile<T, kKeys, kMaxHeadDim> tiles[2];
    cuda::Tile<T, kRows, kKeys> weights;
    // For each pair of rows that a thread has: their peaks, and after the last step their factors.
    float2 by_row[kRows / 2];
    cuda::Barrier q_full;
    cuda::Ring<2> tile_ring;
    cuda::Ring<1> weight_ring;
  };
  static_assert(sizeof(Shared) <= kHopperSharedBytes);

  static void map_keys(Params& params) {
    const ForwardProblem& p = params.problem;
    params.is_mapped = are_keys_mappable(p);
    if (!params.is_mapped) return;
    params.k = attention::map_keys<ForwardSm90Wide>(p, {p.k, p.head_dim});
    if (!params.is_latent) params.v = attention::map_keys<ForwardSm90Wide>(p, {p.v, p.value_dim});
  }

  static __device__ __forceinline__ void run(const Params& params) {
    Shared& shared = cuda::dynamic_shared<Shared>();
    if (threadIdx.x == 0) {
      const int loaders = params.is_mapped ? 1 : cuda::kWarpgroupThreads;
      shared.q_full.initialize(cuda::kWarpgroupThreads);
      shared.tile_ring.initialize(loaders, kSummerWarps);
      shared.weight_ring.initialize(cuda::kWarpgroupThreads, kSummerWarps);
      cuda::fence_async_proxy();
      if (params.is_mapped) cuda::prefetch(params.k);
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
      score(params, shared, row);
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

  static __device__ __forceinline__ auto& values_in(Shared& shared, uint32_t step) {
    return reinterpret_cast<cuda::Tile<T, kKeys, kMaxValueDim>&>(shared.tiles[step % 2]);
  }

  static __device__ __forceinline__ void produce(const Params& params, Shared& shared, int row) {
    const PackedRows rows = own_rows(params);
    if (!has_work(rows)) return;
    const Range tiles = rows.tiles<kKeys>(own_split(params));
    if (tiles.begin == tiles.end) return;
    rows.load_queries<16>(shared.q, row);
    shared.q_full.arrive_after_copies();
    if (!params.is_mapped) copy_tiles(params, shared, rows, tiles, row);
    if (params.is_mapped && row == 0) load_tiles(params, shared, rows, tiles);
    cuda::wait_for_own_copies();
  }

  static __device__ __forceinline__ void copy_tiles(const Params& params, Shared& shared,
                                                    const PackedRows& rows, Range tiles, int row) {
    const ForwardProblem& p = params.problem;
    const int kv_head = rows.kv_head();
    const auto own_key = [&](int index) { return (tiles.begin + index) * kKeys + row; };
    KeyLookups<16> lookups;
    uint32_t step = 0;
#pragma unroll 1
    for (int index = 0; index < tiles.end - tiles.begin; ++index) {
      const KeyRows<16, kOptions> keys(p, kv_head, lookups.at(p, rows.sequence(), index, own_key));
      keys.prefetch();
      cuda::Barrier& k_full = shared.tile_ring.acquire(step);
      keys.load_keys(shared.tiles[step++ % 2], row);
      k_full.arrive_after_loads(keys.converts());
      if (params.is_latent) continue;
      cuda::Barrier& v_full = shared.tile_ring.acquire(step);
      keys.load_values(values_in(shared, step++), row);
      v_full.arrive_after_loads(keys.converts());
    }
  }

  // By one warp, of which each lane takes a run of keys.
  static __device__ __forceinline__ void load_tiles(const Params& params, Shared& shared,
                                                    const PackedRows& rows, Range tiles) {
    const ForwardProblem& p = params.problem;
    const Sequence& sequence = rows.sequence();
    const bool is_paged = p.pages.entries != nullptr;
    const int kv_head = rows.kv_head(), run = is_paged ? paged_run(p.pages, kKeys) : kKeys,
              offset = lane_index() * run;
    const auto find = [&](int tile) -> KeyRun {
      if (is_paged)
        return find_paged_run(p, sequence, kv_head, tile * kKeys + min(offset, kKeys - run), run);
      return {{sequence.batch, kv_head, sequence.k_start, sequence.k_length}, tile * kKeys};
    };
    uint32_t step = 0;
    const auto load = [&](auto& tile, const cuda::SequenceMap& map, const KeyRun& keys) {
      const cuda::Box box = cuda::locate(map, keys.span, keys.row);
      cuda::Barrier& full = shared.tile_ring.acquire(step++);
      if (lane_index() == 0) full.arrive_expecting(sizeof tile);
      __syncwarp();
      if (offset < kKeys)
        cuda::load_box(tile, offset, map, box, full,
                       params.reads_once ? cuda::Use::kLast : cuda::Use::kAny);
    };
#pragma unroll 1
    for (int tile = tiles.begin; tile < tiles.end; ++tile) {
      const KeyRun keys = find(tile);
      load(shared.tiles[step % 2], params.k, keys);
      if (!params.is_latent) load(values_in(shared, step), params.v, keys);
    }
  }

  // Once a tile has come.
  static __device__ __forceinline__ void order_copies(const Params& params) {
    if (!params.is_mapped) cuda::fence_async_proxy();
  }

  static __device__ __forceinline__ void score(const Params& params, Shared& shared, int row) {
    const PackedRows rows = own_rows(params);
    if (!has_work(rows)) return;
    const Range tiles = rows.tiles<kKeys>(own_split(params));
    const PackedWeights<T> weigher(params, rows, row);
    OnlineSoftmax softmax(score_unit<kOptions>(params.problem));
    const int slabs = ceil_div(params.problem.head_dim, 64);
    if (tiles.begin < tiles.end) shared.q_full.wait(0);
    cuda::fence_async_proxy();
    uint32_t step = 0;
#pragma unroll 1
    for (int tile = tiles.begin; tile < tiles.end; ++tile, ++step) {
      const uint32_t own = params.is_latent ? step : 2 * step;
      Fragment<kKeys> scores{};
      cuda::pin(scores.x);
      shared.tile_ring.wait(own);
      order_copies(params);
#pragma unroll 1
      for (int slab = 0; slab < slabs; ++slab) {
        cuda::start_product<true>(scores, cuda::along_rows(shared.q.slab(slab)),
                                  cuda::along_rows(shared.tiles[own % 2].slab(slab)));
      }
      cuda::finish_products<0>(scores);
      // Each of these four warps stands for two of the summers', which then never read K.
      if (!params.is_latent) shared.tile_ring.release(own), shared.tile_ring.release(own);
      const auto weights = weigher.weigh(softmax, scores, tile * kKeys);
      cuda::Barrier& full = shared.weight_ring.acquire(step);
      __syncwarp();
      cuda::store_fragment(shared.weights, row, 0, weights);
      if (lane_column() == 0) by_row(shared, row) = {softmax.peak(0), softmax.peak(1)};
      cuda::fence_async_proxy();
      full.arrive();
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
      order_copies(params);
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
