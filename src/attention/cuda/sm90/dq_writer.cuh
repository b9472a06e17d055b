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

// Each call names the stage of the part's keys, and reads the work from there anew. Otherwise its
// addresses would take up registers through the whole loop.
template <class T, class Block>
class DqWriter {
 public:
  using Shape = Block::Shape;
  using Staging = Block::Staging;
  static constexpr int kColumns = Block::kDqColumns, kSlab = Block::kSlab;

  __device__ __forceinline__ DqWriter(const BackwardSm90Params& params, Block::Shared& shared,
                                      int warp)
      : params_(params), p_(params.problem), shared_(shared), warp_(warp) {}

  // Starts to bring the sums that emit() will round to the staging.
  __device__ __forceinline__ void fetch_sums(uint32_t stage, DqPart part, int column) {
    if (!takes_sequence()) return;
    const Work& work = shared_.work[stage];
    const int rows = work.sequence.q_length - part.query;
    if (work.tile != 0 || rows <= 0 || column >= p_.head_dim || !has_sums(work, part.query)) return;
    Staging& staging = staging_for_sums();
#pragma unroll
    for (int slab = 0; slab < kColumns / kSlab; ++slab) {
      const float* from =
          params_.buffers.dq_row(work.sequence, part.head, column / kSlab + slab, part.query) +
          4 * lane_index();
      const uint32_t to = cuda::shared_address(staging.sums[slab]) + 16 * lane_index();
#pragma unroll
      for (int row = 0; row < 16; row += 4)
        cuda::copy_async<16>(to + row * kSlab * sizeof(float), from + row * kSlab,
                             row + lane_index() / 8 < rows);
    }
  }

  __device__ __forceinline__ void emit(uint32_t stage, DqPart part, int column,
                                       const Fragment<kColumns>& dq) {
    const Work work = shared_.work[stage];
    const int rows = min(work.sequence.q_length - part.query, 16);
    if (rows <= 0 || column >= p_.head_dim) return;
    const auto sums = [&](int slab) {
      return params_.buffers.dq_row(work.sequence, part.head, column / kSlab + slab, part.query);
    };
    if (Block::rounds_dq(params_, work)) {
      round(work, part, column, dq);
    } else {
      send(sums, rows, p_.head_dim - column, dq, !takes_sequence() || has_sums(work, part.query));
    }
  }

  // Before a part's first emit(), it releases the semaphore of the part before and acquires this
  // one's. The columns from 0 have one semaphore, and the others another.
  __device__ __forceinline__ void acquire(uint32_t stage, DqPart part, int column) {
    if (!is_ordered(stage)) return;
    semaphores().end(warp_ & 3);
    const auto [sequence, head, tile] = shared_.work[stage];
    if (part.query >= sequence.q_length) return;
    int32_t* semaphore =
        params_.buffers.semaphore(sequence, part.head, part.query) + (column > 0 ? 1 : 0);
    semaphores().hold(warp_ & 3, semaphore);
    cuda::acquire_semaphore(semaphore, rank(sequence, tile, part));
    cuda::fence_global_async_proxy();
  }
  // After a tile's last emit().
  __device__ __forceinline__ void release(uint32_t stage) {
    if (is_ordered(stage)) semaphores().end(warp_ & 3);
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
      cuda::send_rows<Block::kOnce>(map, box, column, sums.template columns<64>(column),
                                    shared_.staging[warp_].rows[slab]);
    }
  }

  __device__ __forceinline__ Staging& free_staging() {
    cuda::wait_for_bulk_reads();
    __syncwarp();
    return shared_.staging[warp_];
  }

 private:
  // In a direct sequence, the warp's earlier sums must have arrived before it reads or adds to
  // them.
  __device__ __forceinline__ Staging& staging_for_sums() {
    if (takes_sequence() && sending_) cuda::wait_for_bulk_writes();
    sending_ = false;
    return free_staging();
  }

  [[nodiscard]] __device__ __forceinline__ bool takes_sequence() const {
    return Shape::kTakesSequences && params_.buffers.direct_keys > Shape::kKeys;
  }
  // Whether a later tile of keys of a direct sequence has left sums for this query.
  [[nodiscard]] __device__ __forceinline__ bool has_sums(const Work& work, int query) const {
    const int last = min((query & -Shape::kQueries) + Shape::kQueries, work.sequence.q_length) - 1;
    return takes_sequence() &&
           p_.band.keys(work.sequence, last, last).end > (work.tile + 1) * Shape::kKeys;
  }

  // Each lane takes one row of a slab.
  __device__ __forceinline__ void discard_sums(const Sequence& sequence, DqPart part,
                                               int column) const {
    static_assert(kSlab * sizeof(float) == 128 && FASTATTN_WORKSPACE_ALIGNMENT % 128 == 0);
    static_assert(!Shape::kTakesSequences || kColumns == 2 * kSlab);
    const int slab = column / kSlab + lane_index() / 16, query = part.query + lane_index() % 16;
    if (query < sequence.q_length)
      cuda::discard_line(params_.buffers.dq_row(sequence, part.head, slab, query));
  }

  // The shared address of a fragment's elements i and i + 1. All but four are at constant offsets.
  static __device__ __forceinline__ uint32_t place_of(const Staging& staging, int i) {
    constexpr int kBytes = sizeof(float);
    const uint32_t first =
        cuda::shared_address(staging.sums) +
        (lane_row() * kSlab + GradientBuffers::position(lane_row(), 0) + lane_column()) * kBytes;
    return (first ^ column_of(i) % kSlab * kBytes) +
           (column_of(i) / kSlab * 16 + 8 * half_of(i)) * kSlab * kBytes;
  }

  __device__ __forceinline__ void round(const Work& work, DqPart part, int column,
                                        Fragment<kColumns> total) {
    Staging& staging = free_staging();
    if (has_sums(work, part.query)) {
      cuda::wait_for_own_copies();
      __syncwarp();
      discard_sums(work.sequence, part, column);
#pragma unroll
      for (int i = 0; i < kColumns / 2; i += 2) {
        const float2 pair = cuda::load_shared_pair(place_of(staging, i));
        total.x[i] += pair.x, total.x[i + 1] += pair.y;
      }
      __syncwarp();
    }
    total.scale(p_.scale);
    const Sequence& sequence = work.sequence;
    if constexpr (kColumns == 64) {
      const cuda::SequenceSpan span{sequence.batch, part.head, sequence.q_start, sequence.q_length};
      cuda::send_rows<Block::kOnce>(params_.dq, cuda::locate(params_.dq, span, part.query), column,
                                    total, staging.rows[0]);
    } else {
      cuda::store_rows(query_rows<T>(p_, p_.dq, sequence, part.head, part.query, column), total,
                       staging.rows[0], 0);
    }
  }

  template <class Sums>
  __device__ __forceinline__ void send(const Sums& sums, int rows, int columns,
                                       const Fragment<kColumns>& dq, bool adds) {
    Staging& staging = staging_for_sums();
    sending_ = true;
#pragma unroll
    for (int i = 0; i < kColumns / 2; i += 2)
      cuda::store_shared(place_of(staging, i), dq.x[i], dq.x[i + 1]);
    cuda::fence_async_proxy();
    __syncwarp();
    if (lane_index() == 0) {
#pragma unroll
      for (int slab = 0; slab < kColumns / kSlab; ++slab) {
        if (slab == 0 || slab * kSlab < columns)
          cuda::bulk_write(sums(slab), cuda::shared_address(staging.sums[slab]),
                           rows * kSlab * sizeof(float), adds);
      }
    }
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

  [[nodiscard]] __device__ __forceinline__ bool is_ordered(uint32_t stage) const {
    return Block::may_be_ordered(params_) &&
           !Block::is_direct(params_, shared_.work[stage].sequence);
  }
  [[nodiscard]] __device__ __forceinline__ auto& semaphores() const {
    return shared_.semaphores[warp_ >> 2];
  }

  const BackwardSm90Params& params_;
  const BackwardProblem& p_;
  Block::Shared& shared_;
  int warp_;
  bool sending_ = false;  // sums, which may not have arrived
};

}  // namespace fastattn::attention
