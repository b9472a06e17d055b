// A consumer warp's way to global memory for dQ: added to the fp32 sums by bulk copies, in order if
// the call is deterministic, or rounded into dq by the last tile of a direct sequence.
#pragma once

#include "attention/cuda/sm90/backward_block.cuh"
#include "cuda/ptx/grid.cuh"

namespace fastattn::attention {

// A warp's 16 queries of a step's dQ.
struct DqPart {
  static constexpr int kNoQuery = INT32_MAX;
  int head = 0, query = kNoQuery;
  int listed = 0;  // its place in a block layout's list

  template <class Place>
  static __device__ __forceinline__ DqPart of(const Place& site, int offset) {
    return {site.head, site.column_at(offset), site.listed_at(offset)};
  }
  [[nodiscard]] __device__ __forceinline__ bool exists() const { return query != kNoQuery; }
};

// What a tile of keys' parts have in common. It is small enough for uniform registers, which keeps
// shared memory's latency out of each step. The rest of the work is read anew where it is needed.
struct KeyTile {
  uint32_t stage;
  uint32_t row;  // of the sequence's first query, in GradientBuffers
  int q_length;
  int summed_from;  // the first query whose tile already has sums
  bool direct, rounds;
};

template <class T, class Block>
class DqWriter {
 public:
  using Shape = Block::Shape;
  using Staging = Block::Staging;
  static constexpr int kColumns = Block::kDqColumns, kSlab = Block::kSlab;

  __device__ __forceinline__ DqWriter(const BackwardSm90Params& params, Block::Shared& shared,
                                      int warp)
      : params_(params), p_(params.problem), shared_(shared), warp_(warp) {}

  // By a whole warp.
  [[nodiscard]] __device__ __forceinline__ KeyTile begin(uint32_t stage, const Work& work) const {
    const Sequence& sequence = work.sequence;
    int summed_from = 0;
    const bool direct =
        Shape::kSelfContained ||
        (!Shape::kGathers && cuda::uniform(Block::is_direct(params_, sequence) ? 1 : 0) != 0);
    if (direct) {
      // The later tiles of keys have been here.
      const int key = (work.tile + 1) * Shape::kKeys;
      const Range later = Block::band_of(params_).queries(sequence, key, key);
      const bool any =
          Shape::kTakesSequences && key < sequence.k_length && later.begin < sequence.q_length;
      summed_from = any ? later.begin & -Shape::kQueries : DqPart::kNoQuery;
    } else if (kFirstKeysStore && p_.deterministic && work.tile == 0) {
      summed_from = DqPart::kNoQuery;
    }
    return {
        stage,
        static_cast<uint32_t>(cuda::uniform(static_cast<int>(params_.buffers.row(sequence, 0)))),
        cuda::uniform(sequence.q_length),
        kSums || kFirstKeysStore ? cuda::uniform(summed_from) : 0,
        direct,
        direct && (!kSums || cuda::uniform(work.tile) == 0)};
  }

  // Starts to bring the sums that emit() will round to the staging.
  __device__ __forceinline__ void fetch_sums(const KeyTile& tile, DqPart part, int column) {
    const int rows = tile.q_length - part.query;
    if (!kSums || !tile.rounds || rows <= 0 || column >= p_.head_dim ||
        part.query < tile.summed_from)
      return;
    Staging& staging = staging_for_sums();
#pragma unroll
    for (int slab = 0; slab < kColumns / kSlab; ++slab) {
      const float* from = sums_of(tile, part, column / kSlab + slab) + 4 * lane_index();
      const uint32_t to = cuda::shared_address(staging.sums[slab]) + 16 * lane_index();
#pragma unroll
      for (int row = 0; row < 16; row += 4)
        cuda::copy_async<16>(to + row * kSlab * sizeof(float), from + row * kSlab,
                             row + lane_index() / 8 < rows);
    }
  }

  __device__ __forceinline__ void emit(const KeyTile& tile, DqPart part, int column,
                                       const Fragment<kColumns>& dq) {
    begin_emit(tile, part, column, dq);
    end_emit(column);
  }

  // Its two halves. The second waits for a fence, and so is best placed under a product. No other
  // call may come between them.
  __device__ __forceinline__ void begin_emit(const KeyTile& tile, DqPart part, int column,
                                             const Fragment<kColumns>& dq) {
    if (part.query >= tile.q_length || column >= p_.head_dim) return;
    if (!tile.rounds) {
      stage_sums(tile, part, column, dq);
    } else {
      round(tile, part, column, dq);
    }
  }
  __device__ __forceinline__ void end_emit(int column) {
    if (staged_.rows == 0) return;
    cuda::fence_async_proxy();
    __syncwarp();
    if (cuda::is_elected()) {
#pragma unroll
      for (int slab = 0; slab < kColumns / kSlab; ++slab) {
        if (slab > 0 && column + slab * kSlab >= p_.head_dim) break;
        cuda::bulk_write(params_.buffers.dq_row(0, slab, staged_.first),
                         cuda::shared_address(shared_.staging[warp_].sums[slab]),
                         staged_.rows * kSlab * sizeof(float),
                         !(kSums || kFirstKeysStore) || staged_.adds);
      }
      cuda::commit_bulk_writes();
    }
    __syncwarp();
    staged_.rows = 0;
  }

  // Before a part's first emit(), it releases the semaphore of the part before and acquires this
  // one's. The columns from 0 have one semaphore, and the others another.
  __device__ __forceinline__ void acquire(const KeyTile& keys, DqPart part, int column) {
    if (!is_ordered(keys)) return;
    semaphores().end(warp_ & 3);
    const auto [sequence, head, tile] = shared_.work[keys.stage];
    if (part.query >= sequence.q_length) return;
    int32_t* semaphore =
        params_.buffers.semaphore(sequence, part.head, part.query) + (column > 0 ? 1 : 0);
    semaphores().hold(warp_ & 3, semaphore);
    cuda::acquire_semaphore(semaphore, rank(sequence, tile, part));
    cuda::fence_global_async_proxy();
  }
  // After a tile's last emit(), this gives its keys back. A background takes that to mean that the
  // sums of the tile before are complete: its dK and dV have been sent since.
  __device__ __forceinline__ void end(const KeyTile& tile) {
    if (Block::has_background(params_)) cuda::wait_for_bulk_writes<2>();
    if (is_ordered(tile)) semaphores().end(warp_ & 3);
    __syncwarp();
    shared_.key_ring.release(tile.stage);
  }
  // Before the warp ends.
  __device__ __forceinline__ void finish() {
    if (Block::may_be_ordered(params_)) semaphores().end(warp_ & 3, true);
    free_staging();
  }

  // The warp's rows of dK or dV, from `key`. `first` counts the slabs that the tile has sent.
  template <int kDim>
  __device__ __forceinline__ void send_keys(const cuda::SequenceMap& map, const Sequence& sequence,
                                            int head, int key, const Fragment<kDim>& sums,
                                            int first) {
    constexpr int kRoom = sizeof(Staging::rows) / sizeof(Staging::rows[0]);
    const cuda::Box box =
        cuda::locate(map, {sequence.batch, head, sequence.k_start, sequence.k_length}, key);
#pragma unroll
    for (int column = 0; column < kDim; column += 64) {
      const int slab = (first + column / 64) % kRoom;
      if (slab == 0) free_staging();
      cuda::send_rows<cuda::Use::kLast>(map, box, column, sums.template columns<64>(column),
                                        shared_.staging[warp_].rows[slab]);
    }
  }

  // Both at once, which saves a fence.
  __device__ __forceinline__ void send_both(const Sequence& sequence, int head, int key,
                                            const Fragment<64>& dk, const Fragment<64>& dv) {
    const cuda::SequenceSpan span{sequence.batch, head, sequence.k_start, sequence.k_length};
    const auto k = cuda::pack<T>(dk), v = cuda::pack<T>(dv);
    Staging& staging = free_staging();
    cuda::store_fragment(staging.rows[0], 0, 0, k);
    cuda::store_fragment(staging.rows[1], 0, 0, v);
    const cuda::Box k_box = cuda::locate(params_.dk, span, key),
                    v_box = cuda::locate(params_.dv, span, key);
    cuda::fence_async_proxy();
    __syncwarp();
    if (cuda::is_elected()) {
      cuda::store_box<cuda::Use::kLast>(params_.dk, k_box, 0, staging.rows[0].address(0, 0));
      cuda::store_box<cuda::Use::kLast>(params_.dv, v_box, 0, staging.rows[1].address(0, 0));
      cuda::commit_bulk_writes();
    }
    __syncwarp();
  }

  __device__ __forceinline__ Staging& free_staging() {
    cuda::wait_for_bulk_reads();
    __syncwarp();
    return shared_.staging[warp_];
  }

 private:
  // Whether a direct sequence may have several tiles of keys.
  static constexpr bool kSums = Shape::kTakesSequences;
  static constexpr bool kFirstKeysStore = first_keys_store<Shape>(Block::kMaps);

  // In a direct sequence, the warp's earlier sums must have arrived before it reads or adds to
  // them.
  __device__ __forceinline__ Staging& staging_for_sums() {
    if (kSums && sending_) cuda::wait_for_bulk_writes();
    sending_ = false;
    return free_staging();
  }

  [[nodiscard]] __device__ __forceinline__ float* sums_of(const KeyTile& tile, DqPart part,
                                                          int slab) const {
    return params_.buffers.dq_row(part.head, slab, tile.row + part.query);
  }

  // Each lane takes one row of a slab.
  __device__ __forceinline__ void discard_sums(const KeyTile& tile, DqPart part, int column) const {
    static_assert(kSlab * sizeof(float) == 128 && FASTATTN_WORKSPACE_ALIGNMENT % 128 == 0);
    static_assert(!Shape::kTakesSequences || kColumns == 2 * kSlab);
    part.query += lane_index() % 16;
    if (part.query < tile.q_length)
      cuda::discard_line(sums_of(tile, part, column / kSlab + lane_index() / 16));
  }

  // The shared address of a fragment's elements i and i + 1. All but four are at constant offsets.
  static __device__ __forceinline__ uint32_t place_of(const Staging& staging, int i) {
    constexpr int kBytes = sizeof(float);
    uint32_t first =
        cuda::shared_address(staging.sums) +
        (lane_row() * kSlab + GradientBuffers::position(lane_row(), 0) + lane_column()) * kBytes;
    if constexpr (Block::kLocatesStagingAnew) cuda::pin(first);
    return (first ^ column_of(i) % kSlab * kBytes) +
           (column_of(i) / kSlab * 16 + 8 * half_of(i)) * kSlab * kBytes;
  }

  __device__ __forceinline__ void round(const KeyTile& tile, DqPart part, int column,
                                        Fragment<kColumns> total) {
    const Sequence sequence = shared_.work[tile.stage].sequence;
    Staging& staging = free_staging();
    if (kSums && part.query >= tile.summed_from) {
      cuda::wait_for_own_copies();
      __syncwarp();
      discard_sums(tile, part, column);
#pragma unroll
      for (int i = 0; i < kColumns / 2; i += 2) {
        const float2 pair = cuda::load_shared_pair(place_of(staging, i));
        total.x[i] += pair.x, total.x[i + 1] += pair.y;
      }
      __syncwarp();
    }
    total.scale(p_.scale);
    if constexpr (kColumns == 64) {
      const cuda::SequenceSpan span{sequence.batch, part.head, sequence.q_start, sequence.q_length};
      cuda::send_rows<cuda::Use::kLast>(params_.dq, cuda::locate(params_.dq, span, part.query),
                                        column, total, staging.rows[0]);
    } else {
      cuda::store_rows(query_rows<T>(p_, p_.dq, sequence, part.head, part.query, column), total,
                       staging.rows[0], 0);
    }
  }

  __device__ __forceinline__ void stage_sums(const KeyTile& tile, DqPart part, int column,
                                             const Fragment<kColumns>& dq) {
    Staging& staging = staging_for_sums();
    sending_ = true;
#pragma unroll
    for (int i = 0; i < kColumns / 2; i += 2)
      cuda::store_shared(place_of(staging, i), dq.x[i], dq.x[i + 1]);
    staged_ = {params_.buffers.dq_index(part.head, column / kSlab, tile.row + part.query),
               min(tile.q_length - part.query, 16), part.query >= tile.summed_from};
  }

  // How many tiles of keys add to the part before this one.
  [[nodiscard]] __device__ __forceinline__ int rank(const Sequence& sequence, int tile,
                                                    DqPart part) const {
    if (Shape::kGathers) return params_.table.rank(part.head, part.listed);
    const int earlier =
        earlier_visitors<Shape::kKeys>(p_.band, sequence, part.query & -Shape::kQueries, tile);
    if (!Block::kMaps) return earlier;
    int visitors = 0;
#pragma unroll 1
    for (int other = tile - earlier + lane_index(); other < tile; other += 32)
      visitors +=
          params_.map.kind(sequence.batch, part.head, part.query / Shape::kQueries, other) != 0 ? 1
                                                                                                : 0;
    return __reduce_add_sync(cuda::kAllLanes, visitors);
  }

  [[nodiscard]] __device__ __forceinline__ bool is_ordered(const KeyTile& tile) const {
    return Block::may_be_ordered(params_) && !tile.direct;
  }
  [[nodiscard]] __device__ __forceinline__ auto& semaphores() const {
    return shared_.semaphores[warp_ >> 2];
  }

  const BackwardSm90Params& params_;
  const BackwardProblem& p_;
  Block::Shared& shared_;
  int warp_;
  struct {
    uint32_t first;  // from dq_index()
    int rows;
    bool adds;
  } staged_{};
  bool sending_ = false;  // sums, which may not have arrived
};

}  // namespace fastattn::attention
