// A block of attention's backward pass on Hopper: its shared memory, and what its warps have in
// common. The block is persistent. It owns a tile of keys, and streams the queries of every head
// that uses them.
//
// In a direct sequence one block takes all the tiles of keys, last to first. A part of dQ is stored
// by the first of them to visit it and rounded by tile 0, so no other kernel touches the sums.
//
// Keys, values and results are marked to leave L2 first, which keeps the queries and sums there.
#pragma once

#include "attention/cuda/common/score_gradient.cuh"
#include "attention/cuda/shapes.h"
#include "attention/cuda/sm90/background.cuh"
#include "attention/cuda/sm90/held_semaphores.cuh"
#include "attention/cuda/sm90/mapped_walk.cuh"
#include "attention/cuda/sm90/spare_statistics.cuh"
#include "attention/cuda/sm90/staged_bias.cuh"
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/ptx/wgmma.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {

struct BackwardSm90Params {
  cuda::SequenceMap q, k, v, dout, dq, dk, dv;
  cuda::SequenceMap out;  // only if `alone`
  BackwardProblem problem;
  Schedule schedule;
  GatherTable table;
  GradientBuffers buffers;
  bool alone;  // no pass has computed the statistics: see may_work_alone()
  TileMap map;
  BiasSink bias_sink;
  QueryTiles queries;
  Background background;
};

// The rest of the producer's warpgroup work in the background, or one more warp beside a lone
// consumer.
template <class Shape>
inline constexpr int kBackgroundWarps = Shape::kTakesSequences ? 0
                                        : Shape::kResident > 1 ? 1
                                                               : 3;

// Whether a deterministic call's first tile of keys stores its dQ, so that those sums need no
// clearing. The choice would cost every other call with heads of 64 a percent.
template <class Shape>
FASTATTN_PORTABLE constexpr bool first_keys_store(bool has_map) {
  return Shape::kDim > 64 && !Shape::kGathers && !Shape::kTakesSequences && !has_map;
}

// With a map, the heads differ in their steps.
struct alignas(8) HeadStep {
  Step step;
  int head;

  [[nodiscard]] __device__ __forceinline__ HeadStep uniform() const {
    return {step.uniform(), cuda::uniform(head)};
  }
};

// Its kGroups warpgroups send dQ out kDqWidth columns at a time, and dK and dV kRowWidth.
template <class T, class TileShape, Features kFeatures, int kGroups, int kDqWidth, int kRowWidth>
struct BackwardSm90Block {
  using Shape = TileShape;
  static constexpr int kDim = Shape::kDim, kQueries = Shape::kQueries, kKeys = Shape::kKeys;
  static constexpr int kDqColumns = kDqWidth, kSlab = GradientBuffers::kSlab;
  static_assert(!(Shape::kTakesSequences && Shape::kGathers));
  static constexpr bool kMaps = (kFeatures & kMapped) != 0;
  using Roles = cuda::Roles<kGroups, Shape::kResident>;
  static constexpr int kThreads =
      Roles::kThreads + (Roles::kShiftsRegisters ? 0 : 32 * kBackgroundWarps<Shape>);
  using Params = BackwardSm90Params;
  using Walk = KeyWalk<Shape>;
  using Bias = BiasStage<T, kDim <= 128 ? kFeatures : kPlain, true, kQueries>;  // as there is room

  // In these, the staging's addresses would be kept from step to step in local memory.
  static constexpr bool kLocatesStagingAnew =
      kQueries == 128 && (kFeatures == kChunkedBias || kFeatures == kMappedBias);

  // A warp's own way out to global memory.
  union Staging {
    float sums[kDqColumns / kSlab][16 * kSlab];
    cuda::Tile<T, 16, 64> rows[kRowWidth / 64];
  };

  struct Shared {
    cuda::Tile<T, kKeys, kDim> k[Shape::kStages];
    cuda::Tile<T, kKeys, kValueDimOf<Shape>> v[Shape::kStages];
    cuda::Tile<T, kQueries, kDim> q[2];
    cuda::Tile<T, kQueries, kValueDimOf<Shape>> dout[2];
    cuda::Tile<T, kKeys, kQueries> ds[2];
    Staging staging[Roles::kConsumerWarps];
    Bias bias[Roles::kConsumerWarps];
    QueryStatistics<kQueries> statistics[2];
    HeldSemaphores<Roles::kShiftsRegisters> semaphores[kGroups];
    BackgroundPasses<T, Roles::kShiftsRegisters ? 1 : 4> background;
    cuda::Ring<Shape::kStages> key_ring;
    cuda::Ring<2> query_ring;
    cuda::Barrier statistics_complete[2];
    SpareStatistics<T, kQueries> spare_statistics;
    Work work[Shape::kStages];  // travels with the keys; a negative tile ends the block
    ListedSlot slots[2][Shape::kGathers ? kQueries / kSlot : 1];  // travel with the queries
    HeadStep first[Shape::kStages], next[2];  // with a map: travel with the keys and the queries
  };

  static __device__ __forceinline__ bool has_background(const Params& params) {
    return kBackgroundWarps<Shape> > 0 && params.background.exists();
  }
  // Whether the producer finds its work without the passes before this kernel. It then waits only
  // for their statistics: the caller's tensors were complete when the first of them began.
  static __device__ __forceinline__ bool loads_early(const Params& params) {
    return !kMaps && !Shape::kGathers && params.schedule.header == nullptr &&
           !has_background(params);
  }
  // The per-sequence kernels of several tiles are given only direct ones.
  static __device__ __forceinline__ bool may_be_ordered(const Params& params) {
    return !(Shape::kTakesSequences && kGroups > 1) && params.problem.deterministic;
  }
  static __device__ __forceinline__ bool is_alone(const Params& params) {
    return Shape::kSelfContained || (kMayWorkAlone<Shape> && params.alone);
  }
  // A step's tile of O borrows the last 64 queries' part of its dS. No warp reads that part's
  // earlier dS after it has given back the earlier queries.
  static __device__ __forceinline__ auto& out_tile(Shared& shared, uint32_t step) {
    using Tile = cuda::Tile<T, kQueries, kDim>;
    static_assert(kDim == 64 && kQueries == kKeys);
    return reinterpret_cast<Tile*>(&shared.ds[step % 2])[kQueries / 64 - 1];
  }

  static __device__ __forceinline__ bool is_direct(const Params& params, const Sequence& sequence) {
    return Shape::kSelfContained || (!Shape::kGathers && params.buffers.is_direct(sequence));
  }
  // These two spare a self-contained kernel the work and the registers for what it never has.
  static __device__ __forceinline__ Band band_of(const Params& params) {
    return Shape::kSelfContained ? Band{Band::kUnbounded, Band::kUnbounded, true}
                                 : params.problem.band;
  }
  static __device__ __forceinline__ int first_head(const Params& params, int key_head) {
    return Shape::kSelfContained ? key_head : params.buffers.first_head(key_head);
  }
  static __device__ __forceinline__ bool rounds_dq(const Params& params, const Work& work) {
    return is_direct(params, work.sequence) && (!Shape::kTakesSequences || work.tile == 0);
  }
  static __device__ __forceinline__ Walk walk_of(const Params& params, const Work& work) {
    Walk walk(params.problem, params.table, work);
    // A tile that writes dq directly must write all of it, seen or not.
    if constexpr (!Shape::kGathers) {
      if (Shape::kSelfContained || rounds_dq(params, work))
        walk.steps = Walk::steps_over(covering_tiles<kQueries>({0, work.sequence.q_length}));
    }
    return walk;
  }

  static __device__ __forceinline__ auto site_of(const Params& params, const Walk& walk,
                                                 const Work& work, int offset) {
    const int head = cuda::uniform(first_head(params, work.head));
    return with_map<kFeatures, true, kKeys, kQueries>(walk.site(work.sequence, head, offset),
                                                      params.map);
  }

  static __device__ __forceinline__ int end_head(const Params& params, const Work& work) {
    return cuda::uniform(first_head(params, work.head + 1));
  }

  // A consumer's way through the steps of a tile of keys, for each query head.
  template <class Place>
  class Steps {
   public:
    __device__ __forceinline__ Steps(const Params& params, Shared& shared, Place& site, Bias& bias,
                                     uint32_t& step)
        : p_(params.problem), shared_(shared), site_(site), bias_(bias), step_(step) {}

    // Moves the site to each, and calls take(), which calls fetch_ahead() and then release().
    template <class Take>
    __device__ __forceinline__ void for_each(const Walk& walk, uint32_t stage, int end_head,
                                             const Take& take) {
      if constexpr (kMaps) {
        next_ = shared_.first[stage].uniform();
        site_.fetch(p_, next_.head, next_.step, bias_);
#pragma unroll 1
        for (; next_.step.exists(); ++step_) {
          site_.head = next_.head;
          site_.enter(next_.step);
          take();
        }
      } else {
#pragma unroll 1
        for (; Shape::kSelfContained || site_.head < end_head; ++site_.head) {
          if (walk.steps.begin < walk.steps.end)
            bias_.start(p_, site_, walk.streamed(site_.head, walk.steps.begin, 0));
#pragma unroll 1
          for (int tile = walk.steps.begin; tile < walk.steps.end; ++tile, ++step_) {
            if constexpr (Shape::kGathers) {
              site_.listed = walk.listed(tile);
            } else {
              walk.move(site_, tile);
            }
            has_next_ = tile + 1 < walk.steps.end;
            take();
          }
          if (Shape::kSelfContained) break;
        }
      }
    }

    // Once the step's queries have arrived.
    __device__ __forceinline__ void enter() {
      if constexpr (Shape::kGathers) {
        site_.slot = shared_.slots[step_ % 2][lane_index() / 4 % (kQueries / kSlot)];
      }
    }

    // Once the step's bias has been read.
    __device__ __forceinline__ void fetch_ahead() {
      if constexpr (kMaps) {
        const HeadStep next = shared_.next[step_ % 2].uniform();
        site_.fetch(p_, next.head, next.step, bias_);
      } else if constexpr (Bias::kExists) {
        if (has_next_) bias_.start(p_, site_, site_.column - kQueries);
      }
    }

    // Gives the step's queries back to the producer.
    __device__ __forceinline__ void release() {
      if constexpr (kMaps) next_ = shared_.next[step_ % 2].uniform();
      shared_.query_ring.release(step_);
    }

   private:
    const ForwardProblem& p_;
    Shared& shared_;
    Place& site_;
    Bias& bias_;
    uint32_t& step_;
    HeadStep next_{};
    bool has_next_ = false;
  };

  template <class Place>
  static __device__ __forceinline__ auto steps_of(const Params& params, Shared& shared, Place& site,
                                                  int warp, uint32_t& step) {
    return Steps<Place>(params, shared, site, shared.bias[warp], step);
  }

  // By a whole warp: not 0 if the call has one. Other calls then spare each step a look.
  static __device__ __forceinline__ uint32_t has_large_rows(const Params& params) {
    static_assert(GradientBuffers::kLargeFlags == 32 * sizeof(uint4));
    const uint4 flags = __ldcg(reinterpret_cast<const uint4*>(params.buffers.large) + lane_index());
    return __reduce_or_sync(cuda::kAllLanes, flags.x | flags.y | flags.z | flags.w);
  }

  static constexpr bool kMayGain = std::is_same_v<T, cuda::Half>;
  // Where dS comes from a rounded P, that is this times its size whatever the gain, to stay among
  // fp16's normal numbers.
  static constexpr float kRoundedWeight = kMayGain ? 0x1p14F : 1;
  static __device__ __forceinline__ float without_gain(const Params& params,
                                                       const Sequence& sequence, int kv_head) {
    return kMayGain && !Shape::kSelfContained
               ? params.buffers.without_gain(params.problem, sequence,
                                             params.buffers.first_head(kv_head))
               : 1.0F;
  }

  // Queries past the length are zeros, as are their dO and statistics, so they add nothing unless a
  // bias is read for them.
  static __device__ __forceinline__ Range unmasked_queries(const Band& band,
                                                           const Sequence& sequence, int key) {
    Range clear = clear_queries(band, sequence, key);
    if ((kFeatures & (kBiases | kKeyBias | kAlibi)) == 0 && clear.end == sequence.q_length)
      clear.end = Band::kUnbounded;
    return clear;
  }

  template <class Tile>
  static __device__ __forceinline__ auto along_rows(const Tile& tile, int first_row = 0) {
    return cuda::along_rows(tile, first_row).lean();
  }
  template <class Tile>
  static __device__ __forceinline__ auto down_rows(const Tile& tile, int first_column = 0) {
    return cuda::down_rows(tile, first_column).lean();
  }
};

}  // namespace fastattn::attention
