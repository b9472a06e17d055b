// The tensor-core product that writes the blocks of a layout.
#include "blocksparse/cuda/group.cuh"
#include "blocksparse/cuda/scores.h"
#include "blocksparse/cuda/unused_blocks.h"
#include "cuda/runtime/launch.cuh"
#include "shared/scores_product.cuh"

namespace fastattn::blocksparse {
namespace {

using cuda::lane_index;

// A Job for ScoresProduct. A warp has one member of the group.
template <class T>
class ScoresJob {
 public:
  using Token = T;
  static constexpr int kLeadRows = 0, first_row = 0;

  __device__ __forceinline__ ScoresJob(const ProductParams& params, const Work& work)
      : group_(params, work, false), first_query_(group_.query(kSlot * cuda::warp_index())) {}

  [[nodiscard]] __device__ __forceinline__ const T* query(int half) const {
    const int token = first_query_ + cuda::lane_row() + 8 * half;
    return token < group_.query_count()
               ? group_.p.queries.template row<T>(group_.batch, token, group_.head)
               : nullptr;
  }
  [[nodiscard]] __device__ __forceinline__ cuda::GlobalTile<T> keys() const {
    const Rows& rows = group_.p.keys;
    return {rows.row<T>(group_.batch, 0, group_.head), rows.token_stride, group_.key_count(),
            features};
  }
  // Each lane reads the start of one slot.
  [[nodiscard]] __device__ __forceinline__ int step(int position) const {
    return group_.key(position + lane_index() % 8 * kSlot);
  }
  static __device__ __forceinline__ int key(int step, int row) {
    return __shfl_sync(cuda::kAllLanes, step, row / kSlot) + row % kSlot;
  }

  // Each lane locates one square of 8 by 8 scores: a strip has two rows of four.
  class Destination {
   public:
    __device__ __forceinline__ Destination(const ScoresJob& job, int step)
        : scores_(job.group_.p.scores),
          offset_(
              job.group_.locate(job.first_query_ + lane_index() / 4 % 2 * 8,
                                key(step, lane_index() / 8 * kStripKeys + lane_index() % 4 * 8))),
          present_(__ballot_sync(cuda::kAllLanes, offset_ >= 0)) {}

    [[nodiscard]] __device__ __forceinline__ bool has(int strip) const {
      return (present_ >> 8 * strip & 0xFF) != 0;
    }
    __device__ __forceinline__ void store(int strip, const Strip& values) const {
      const int64_t row = cuda::lane_row() * scores_.row_stride;
      const auto square = [&](int half, int index) {
        return __shfl_sync(cuda::kAllLanes, offset_, 8 * strip + 4 * half + index);
      };
      if (scores_.dtype == FASTATTN_DTYPE_FLOAT32) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int64_t offset = square(i / 2, i % 2 * 2 + lane_index() % 4 / 2);
          const float* x = &values.x[i % 2 * 8 + i / 2 * 2];
          float* to = static_cast<float*>(scores_.data) + row + lane_index() % 2 * 4 + offset;
          const uint4 bits{__float_as_uint(x[0]), __float_as_uint(x[1]), __float_as_uint(x[4]),
                           __float_as_uint(x[5])};
          if (offset >= 0) cuda::store_global(reinterpret_cast<uint4*>(to), bits);
        }
        return;
      }
      const auto store_as = [&]<class S>(S* data) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int64_t offset = square(half, lane_index() % 4);
          const uint4 chunk = pack_strip<S>(values, half);
          if (offset >= 0) cuda::store_global(reinterpret_cast<uint4*>(data + row + offset), chunk);
        }
      };
      if (scores_.dtype == FASTATTN_DTYPE_FLOAT16)
        return store_as(static_cast<cuda::Half*>(scores_.data));
      store_as(static_cast<cuda::Bfloat*>(scores_.data));
    }

   private:
    const Blocks& scores_;
    int64_t offset_;
    uint32_t present_;
  };
  [[nodiscard]] __device__ __forceinline__ Destination destination(int step) const {
    return {*this, step};
  }

 private:
  Group group_;
  int first_query_;

 public:
  int span = group_.streamed, features = group_.p.head_dim;
  [[nodiscard]] __device__ __forceinline__ bool in_fours() const {
    return group_.p.scores.dtype == FASTATTN_DTYPE_FLOAT32;
  }
};

template <class T, class Product>
__global__ void __launch_bounds__(kOwnerThreads, Product::kResident)
    scores_kernel(const __grid_constant__ ProductParams params) {
  Work work;
  if (find_work(params.schedule, blockIdx.x, work)) Product::run(ScoresJob<T>(params, work));
}

}  // namespace

void launch_scores(const ProductProblem& problem, const Launch& launch) {
  clear_unused_blocks(problem, problem.scores, launch.stream);
  const ProductParams params = product_params(problem, kOwnedQueries, launch.parallelism);
  cuda::with_16_bit_type(problem.dtype, [&]<class T>(T) {
    const auto run = [&]<class Product>(Product) {
      cuda::launch_kernel<scores_kernel<T, Product>>(
          {params.schedule.tickets, kOwnerThreads, sizeof(typename Product::Shared)}, launch.stream,
          params);
    };
    problem.head_dim <= 64 ? run(ScoresProduct<ScoresJob<T>, 1>{})
                           : run(ScoresProduct<ScoresJob<T>, 2>{});
  });
}

}  // namespace fastattn::blocksparse
