// Forward over a paged latent cache on Hopper, for calls without options. As in forward_sm90.cu, a
// warpgroup computes P, and two sum half of the columns each.
//
// Here the scorer keeps the queries in registers, but for their last 80 channels, and P replaces
// the last 64 channels of its keys, which are no values. That leaves room for three tiles. It
// leaves no registers for a producer, so the summers refill the tiles. P is published late, so that
// the tensor cores have P.V to do during the next softmax, unless the next keys are still on their
// way:
//
//   scorer    wait: K(n)   Q.Kt(n)   publish P(n - 1)   softmax(n), store P(n)
//   summers   look up K(n + 2)       wait: P(n - 1)     rescale, P.V(n - 1)      load K(n + 2)
#include "attention/cuda/decode/prefetch.cuh"
#include "attention/cuda/sm90/tensor_maps.cuh"
#include "attention/cuda/wide/forward_launch.cuh"
#include "attention/cuda/wide/latent.h"
#include "attention/cuda/wide/packed_rows.cuh"
#include "cuda/ptx/barrier_poll.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/strip_operand.cuh"
#include "cuda/ptx/wide_wgmma.cuh"

namespace fastattn::attention {

template <class T>
class WideBlock<T, ForwardSm90Latent> {
 public:
  static constexpr int kRows = ForwardSm90Latent::kQueries, kKeys = ForwardSm90Latent::kKeys;
  static constexpr int kThreads = 3 * cuda::kWarpgroupThreads, kSummerWarps = 8, kStages = 3;
  static constexpr int kColumns = kMaxValueDim / 2;       // of a summer's results
  static constexpr int kWarpKeys = kKeys / kSummerWarps;  // that a warp loads
  // The channel of Q.Kt at which P.V may start, and so be ready to follow it without a gap.
  static constexpr int kPublishAt = 320;
  using Params = WideParams;
  using Tile = cuda::Tile<T, kKeys, kMaxHeadDim>;
  using Slab = cuda::Tile<T, kKeys, kMaxHeadDim - kMaxValueDim>;
  // The queries' channels: some in registers, as many as wgmma can name, then a strip and a slab.
  static constexpr int kHeld = kMaxValueDim - 16;
  using Held = cuda::PackedFragment<T, kHeld>;
  using Strip = cuda::Tile<T, kRows, 16>;
  static_assert(kRows == kKeys && Slab::kColumns == kKeys);

  struct Shared {
    Tile tiles[kStages];  // the last also stages the queries, and the first the output
    Strip q_strip;
    union {
      Slab q_tail;
      float2 factors[kRows / 2];
    };
    float2 peaks[kStages][kRows / 2];  // like the factors, for each pair of rows that a thread has
    cuda::Barrier full[kStages], weighed[kStages];
    // What the loops have no registers for.
    Work work;
    Range clear, read;  // the keys that all rows see, and whose pages may be read
    int32_t kv_head, first_query;
  };
  static_assert(sizeof(Shared) <= kHopperSharedBytes);

  static void map_keys(Params& params) {
    const ForwardProblem& p = params.problem;
    params.is_mapped = are_keys_mappable(p);
    if (params.is_mapped) params.k = attention::map_keys<ForwardSm90Latent>(p, {p.k, p.head_dim});
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const ForwardProblem& p = params.problem;
    Shared& shared = cuda::dynamic_shared<Shared>();
    if (threadIdx.x == 32) {
      if (params.is_mapped) cuda::prefetch(params.k);
      for (int stage = 0; stage < kStages; ++stage) {
        shared.full[stage].initialize(params.is_mapped ? kKeys / run_of(params)
                                                       : summers().threads);
        shared.weighed[stage].initialize(scorers().threads);
      }
      cuda::fence_async_proxy();
    }
    if (params.schedule.list == nullptr) prefetch_tables(p);
    cuda::wait_for_previous_kernel();
    cuda::release_next_kernel();
    const PackedRows rows(params, blockIdx.x / params.splits);
    if (cuda::uniform(rows.found() ? 1 : 0) == 0) return;
    const Range tiles = rows.tiles<kKeys>(own_split(params));
    if (threadIdx.x == 0) {
      const Range seen = p.seen_keys(rows.sequence());
      shared.read = {seen.begin & -run_of(params), min(seen.end, tiles.end * kKeys)};
      shared.clear = rows.clear_keys();
      shared.work = rows.work();
      shared.kv_head = rows.kv_head();
      shared.first_query = rows.at(0).query;
    }
    __syncthreads();
    const int warp = cuda::warp_index();
    if (warp < kSummerWarps) {
      cuda::give_up_registers<160>();
      sum(params, shared, tiles, warp);
    } else {
      cuda::take_registers<184>();
      score(params, shared, rows, tiles, 16 * (warp % 4));
    }
  }

 private:
  static constexpr cuda::NamedBarrier scorers() { return {1, cuda::kWarpgroupThreads}; }
  static constexpr cuda::NamedBarrier summers() { return {2, 32 * kSummerWarps}; }
  static constexpr cuda::NamedBarrier queries_read() { return {3, kThreads}; }
  static constexpr cuda::NamedBarrier all_summed() { return {4, kThreads}; }

  // A step's place in the ring.
  struct Turn {
    uint32_t count = 0;  // modulo 2 * kStages

    [[nodiscard]] __device__ __forceinline__ uint32_t parity() const { return count >= kStages; }
    [[nodiscard]] __device__ __forceinline__ uint32_t stage() const {
      return count - parity() * kStages;
    }
    __device__ __forceinline__ void advance() { count = count + 1 < 2 * kStages ? count + 1 : 0; }
  };

  static __device__ __forceinline__ PackedRows own_rows(const Params& params,
                                                        const Shared& shared) {
    return {params, blockIdx.x / params.splits, shared.work};
  }
  static __device__ __forceinline__ int own_split(const Params& params) {
    return static_cast<int>(blockIdx.x % params.splits);
  }
  // The keys that one copy takes.
  static __device__ __forceinline__ int run_of(const Params& params) {
    return params.is_mapped ? paged_run(params.problem.pages, kKeys) : 1;
  }
  static __device__ __forceinline__ auto& head_of(Tile& tile) {
    return reinterpret_cast<cuda::Tile<T, kKeys, kMaxValueDim>&>(tile);
  }
  static __device__ __forceinline__ Slab& tail_of(Tile& tile) {
    return reinterpret_cast<Slab*>(&tile)[kMaxValueDim / Slab::kColumns];
  }

  static __device__ __forceinline__ CacheRow look_up(const Params& params, const Shared& shared,
                                                     int tile, int warp) {
    return look_up_row(params.problem.pages, shared.work.sequence.batch, shared.read,
                       tile * kKeys + warp * kWarpKeys + lane_index() % kWarpKeys);
  }

  // By all the summers: through TMA, with a warp for each run, or else row by row.
  static __device__ __forceinline__ void load(const Params& params, Shared& shared, int tile,
                                              int warp, CacheRow looked_up, uint32_t stage) {
    const ForwardProblem& p = params.problem;
    const int first = warp * kWarpKeys, run = run_of(params);
    if (!params.is_mapped) {
      KeyRows<kWarpKeys, kPlain>(p, shared.kv_head, looked_up)
          .load_keys(shared.tiles[stage], first);
      shared.full[stage].arrive_after_copies();
    } else if ((first & (run - 1)) == 0 && lane_index() == 0) {
      // To TMA a page is a sequence, so whatever it holds past the length comes as zeros.
      const auto [page, row] = checked(p.pages, looked_up);
      const int length =
          min(shared.work.sequence.k_length - tile * kKeys - first + row, p.pages.page_size);
      const cuda::Box box = row < 0
                                ? cuda::locate(params.k, {}, 0)
                                : cuda::locate(params.k, {page, shared.kv_head, 0, length}, row);
      shared.full[stage].arrive_expecting(run * static_cast<int>(sizeof(Tile) / kKeys));
      cuda::load_box(shared.tiles[stage], first, params.k, box, shared.full[stage],
                     params.reads_once ? cuda::Use::kLast : cuda::Use::kAny);
    }
    __syncwarp();
  }

  static __device__ __forceinline__ auto load_queries(const ForwardProblem& p, Shared& shared,
                                                      const PackedRows& rows, int row) {
    auto& staging = head_of(shared.tiles[kStages - 1]);
    const auto* own = rows.address<const uint16_t>(p.q, row + lane_index() % 16);
    cuda::load_scattered_rows<16>(staging, row, own, p.head_dim);
    cuda::load_scattered_rows<16>(shared.q_tail, row, own != nullptr ? own + kMaxValueDim : nullptr,
                                  p.head_dim - kMaxValueDim);
    cuda::wait_for_own_copies();
    __syncwarp();
    const auto block = [&](int at) {
      return cuda::load_left<cuda::Sum::kAlongRows>(staging, row, at);
    };
    cuda::store_fragment(shared.q_strip, row, 0, cuda::PackedFragment<T, 16>{{block(kHeld)}});
    Held q;
#pragma unroll
    for (int at = 0; at < kHeld; at += 16) q.block[at / 16] = block(at);
    cuda::fence_async_proxy();
    queries_read().sync();
    return q;
  }

  static __device__ __forceinline__ void hide(const Params& params, const Shared& shared, int row,
                                              int key, Fragment<kKeys>& scores) {
    if (key >= shared.clear.begin && key + kKeys <= shared.clear.end) return;
    Visibility visible;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = shared.first_query + (row + lane_row() + 8 * half) / params.heads;
      const Range seen = params.problem.band.keys(shared.work.sequence, query, query);
      visible.rows[half] = bits_before(seen.end - key) & ~bits_before(seen.begin - key);
    }
    visible.hide(scores);
  }

  static __device__ __forceinline__ void score(const Params& params, Shared& shared,
                                               const PackedRows& rows, Range tiles, int row) {
    auto q = load_queries(params.problem, shared, rows, row);
    OnlineSoftmax softmax(params.problem.scale);
    Turn turn;
    uint32_t last = 0;
    const auto publish = [&] { shared.weighed[last].arrive(); };
#pragma unroll 1
    for (int index = tiles.begin; index < tiles.end; ++index, turn.advance()) {
      Tile& tile = shared.tiles[turn.stage()];
      bool owes = index > tiles.begin;
      if (!cuda::is_complete(shared.full[turn.stage()], turn.parity())) {
        if (owes) publish();
        owes = false;
        shared.full[turn.stage()].wait(turn.parity());
      }
      if (!params.is_mapped) cuda::fence_async_proxy();
      Fragment<kKeys> scores;
      const auto keys = cuda::along_rows(tile).lean();
      cuda::begin_products();
      cuda::wgmma<T, 0, 0, 0>(scores, cuda::strip_descriptor(shared.q_strip),
                              keys.descriptor(kHeld));
#pragma unroll
      for (int at = 0; at < Slab::kColumns; at += 16) {
        cuda::wgmma<T, 1, 0, 0>(scores, cuda::along_rows(shared.q_tail).descriptor(at),
                                keys.descriptor(kMaxValueDim + at));
      }
#pragma unroll
      for (int at = 0; at < kHeld; at += 16) {
        cuda::wgmma<T, 0>(scores, q.block[at / 16], keys.descriptor(at));
        if (at == kPublishAt && owes) publish();
      }
      cuda::commit_products();
      cuda::finish_products<0>(scores);
      hide(params, shared, row, index * kKeys, scores);
      softmax.exponentiate(scores);
      scorers().sync();  // all have read the keys' last channels
      cuda::store_fragment(tail_of(tile), row, 0, cuda::pack<T>(scores));
      if (lane_column() == 0)
        shared.peaks[turn.stage()][row / 2 + lane_row()] = {softmax.peak(0), softmax.peak(1)};
      last = turn.stage();
      cuda::fence_async_proxy();
    }
    if (tiles.begin < tiles.end) publish();
    const float2 factors = own_rows(params, shared).finish(softmax, row, own_split(params), true);
    if (lane_column() == 0) shared.factors[row / 2 + lane_row()] = factors;
    all_summed().sync();
  }

  static __device__ __forceinline__ void sum(const Params& params, Shared& shared, Range tiles,
                                             int warp) {
    const int row = 16 * (warp % 4), column = warp / 4 * kColumns;
    CacheRow ahead = look_up(params, shared, tiles.begin, warp);
    const auto refill = [&](int index, uint32_t stage) {
      const CacheRow own = ahead;
      ahead = look_up(params, shared, index + 1, warp);
      if (index < tiles.end) load(params, shared, index, warp, own, stage);
    };
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) {
      if (stage == kStages - 1) queries_read().sync();
      refill(tiles.begin + stage, stage);
    }
    OnlineSoftmax softmax(params.problem.scale);
    Fragment<kColumns> out{};
    Turn turn;
    for_each_key_tile<kKeys>(tiles, &softmax, &out, [&](int index) {
      Tile& tile = shared.tiles[turn.stage()];
      shared.weighed[turn.stage()].wait(turn.parity());
      softmax.follow(shared.peaks[turn.stage()][row / 2 + lane_row()]);
      softmax.rescale(out);
      cuda::pin(out.x);
      cuda::start_product<true>(out, cuda::along_rows(tail_of(tile)).lean(),
                                cuda::down_rows(tile, column).lean());
      cuda::finish_products<0>(out);
      summers().sync();
      refill(index + kStages, turn.stage());
      turn.advance();
    });
    all_summed().sync();
    own_rows(params, shared)
        .store(out, shared.factors[row / 2 + lane_row()], row, column, own_split(params),
               shared.tiles[0]);
  }
};

template struct WideForward<ForwardSm90Latent>;

}  // namespace fastattn::attention
