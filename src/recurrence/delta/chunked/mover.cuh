// A sweep's copies between global memory and its stages. On Hopper one warp on each scheduler makes
// them all, so whatever does not change from step to step is worked out once.
#pragma once

#include "recurrence/delta/chunked/chunk.cuh"
#include "recurrence/delta/chunked/step.cuh"

namespace fastattn::recurrence::delta {

// A block's chunks, in the order of its steps.
struct Chunks {
  int64_t first;
  int stride;

  __device__ __forceinline__ Chunks(const Work& work, int heads, bool back)
      : first(work.checkpoint(back ? work.length - 1 : 0, kTokens, heads)),
        stride(back ? -heads : heads) {}

  [[nodiscard]] __device__ __forceinline__ int64_t at(int step) const {
    return first + int64_t{step} * stride;
  }
};

struct Route {
  bool back, reads, stores;  // it goes backward; it needs Q and P; it has y or dv
  int first_value, values;   // of v or dy
  int rows;                  // of the state
};

// A warp's blocks in global memory, from `first` on.
class Blocks {
 public:
  __device__ __forceinline__ explicit Blocks(const StoredBlock* first)
      : own_(reinterpret_cast<const uint4*>(first) + cuda::lane_index()) {
    cuda::pin_address(own_);  // or each copy would work its address out anew
  }

  // Starts to copy one to its place in a tile.
  template <class Shared>
  __device__ __forceinline__ void fetch(int index, Shared& tile, int row, int column) const {
    const int lane = cuda::lane_index();
    cuda::copy_async<16>(
        tile.address(16 * row, 16 * column, Shared::offset(lane % 16, lane / 16 * 8)),
        own_ + 32 * index, true);
  }

 private:
  const uint4* own_;
};

// The first kThreads of a block each have one.
template <class T, int kWidth, int kThreads>
class Mover {
 public:
  __device__ __forceinline__ Mover(const Params& params, const Work& work, const Route& route)
      : params_(params),
        route_(route),
        chunks_(work, params.problem.heads, route.back),
        length_(work.length),
        steps_(ceil_div(work.length, kTokens)) {
    const DeltaBackwardProblem& p = params.problem;
    const auto own = [&](const Rows& rows, int head) {
      return rows.row<T>(work.sequence, work.start + own_row(), head) + own_column();
    };
    q_ = own(p.q, work.head / p.group()), k_ = own(p.k, work.head / p.group());
    inputs_ = own(inputs(), work.head) + route.first_value;
    results_ = own(results(), work.head) + route.first_value;
  }

  // Stores the results of step `done` from a stage, and starts to load step `next` there. Either
  // may not exist. A thread loads only pieces of `values` that it has stored itself.
  __device__ __forceinline__ void move(Stage<T, kWidth>& stage, int done, int next) const {
    if (next < steps_) fetch_keys(stage, next);
    if (done >= 0 && route_.stores) {
      for_each_piece(stage.values, results_, results(), done, route_.values, route_.rows,
                     [](uint32_t from, T* to, bool exists) {
                       const uint4 piece = cuda::load_shared_16(from);
                       if (exists) cuda::store_global(reinterpret_cast<uint4*>(to), piece);
                     });
    }
    if (next < steps_) fetch(stage.values, inputs_, inputs(), next, route_.values, route_.rows);
  }

  // It stays as it was loaded, so that the copies need not wait for it.
  [[nodiscard]] __device__ __forceinline__ uint32_t is_fine(int step) const {
    return step < steps_ ? params_.prepared[chunks_.at(step)].factors.fine : 0;
  }

  // Brings a fine step's low pieces to L2.
  __device__ __forceinline__ void prefetch_lows(int step) const {
    const Prepared& prepared = params_.prepared[chunks_.at(step)];
    prefetch_bytes<kThreads>(&prepared.z[1], sizeof(Triangle));
    if (route_.reads) prefetch_bytes<kThreads>(&prepared.p[1], sizeof(Triangle));
    if (params_.decayed == nullptr) return;
    const Decayed first = route_.reads ? kQueries : kKeys;
    prefetch_bytes<kThreads>(params_.decayed_of(chunks_.at(step), 1, first),
                             (kDecayedTiles - first) * kTokens * kWidth * sizeof(T));
  }

 private:
  static __device__ __forceinline__ int own_row() { return static_cast<int>(threadIdx.x / 8); }
  static __device__ __forceinline__ int own_column() {
    return static_cast<int>(threadIdx.x % 8 * 8);
  }
  [[nodiscard]] __device__ __forceinline__ const Rows& inputs() const {
    return route_.back ? params_.problem.dy : params_.problem.v;
  }
  [[nodiscard]] __device__ __forceinline__ const Rows& results() const {
    return route_.back ? params_.problem.dv : params_.problem.y;
  }

  // Calls copy(address, piece, exists) for the thread's pieces in the slabs that hold the first
  // `used` columns of a tile. `own` is its piece of the first token.
  template <class Shared, class Copy>
  __device__ __forceinline__ void for_each_piece(Shared& tile, T* own, const Rows& rows, int step,
                                                 int columns, int used, const Copy& copy) const {
    constexpr int kDown = kThreads / 8;
    const int token = (route_.back ? steps_ - 1 - step : step) * kTokens;
    const uint32_t address = tile.address(0, 0, Shared::offset(own_row(), own_column()));
    const int64_t stride = rows.token_stride;
    own += token * stride;
#pragma unroll
    for (int column = 0; column < Shared::kColumns; column += 64) {
      if (column > 0 && column >= used) break;
      const int left = column + own_column() < columns ? length_ - token - own_row() : 0;
      T* piece = own + column;
#pragma unroll
      for (int row = 0; row < kTokens; row += kDown, piece += kDown * stride)
        copy(address + column / 64 * Shared::kSlabBytes + row * Shared::kRowBytes, piece,
             row < left);
    }
  }

  template <class Shared>
  __device__ __forceinline__ void fetch(Shared& tile, T* own, const Rows& rows, int step,
                                        int columns, int used) const {
    for_each_piece(
        tile, own, rows, step, columns, used,
        [](uint32_t to, const T* from, bool exists) { cuda::copy_async<16>(to, from, exists); });
  }

  __device__ __forceinline__ void fetch_keys(Stage<T, kWidth>& stage, int step) const {
    constexpr int kWarps = kThreads / 32, kAcross = kWidth / 16;
    const DeltaProblem& p = params_.problem;
    const int warp = static_cast<int>(threadIdx.x / 32 % kWarps);
    const int64_t chunk = chunks_.at(step);
    if (params_.decayed == nullptr) {
      fetch(stage.tiles[kKeys], k_, p.k, step, p.key_size, kWidth);
      if (route_.reads) fetch(stage.tiles[kQueries], q_, p.q, step, p.key_size, kWidth);
    } else if (kWarps <= kAcross || warp < kAcross) {
      const Blocks blocks(params_.decayed_of(chunk, 0, kQueries) + warp);
#pragma unroll
      for (int row = 0; row < kDecayedTiles * kSide; ++row) {
#pragma unroll
        for (int column = 0; column < kAcross; column += kWarps) {
          if (row >= kSide || route_.reads)
            blocks.fetch(row * kAcross + column, stage.tiles[row / kSide], row % kSide,
                         column + warp);
        }
      }
    }
    // A warp takes a column of each matrix: a long one of either, and a short one of the other.
    const Prepared& prepared = params_.prepared[chunk];
    const int other = kWarps - 1 - warp;
    const Blocks z(prepared.z[0].blocks + warp), scores(prepared.p[0].blocks + other);
#pragma unroll
    for (int row = 0; row < kSide; ++row) {
      if (warp <= row) z.fetch(Triangle::index(row, 0), stage.z, row, warp);
      if (other <= row && route_.reads) scores.fetch(Triangle::index(row, 0), stage.p, row, other);
    }
    fetch_small(stage.factors, prepared.factors);
  }

  const Params& params_;
  Route route_;
  Chunks chunks_;
  int length_, steps_;
  T *q_, *k_, *inputs_, *results_;  // the thread's pieces of the first token
};

}  // namespace fastattn::recurrence::delta
