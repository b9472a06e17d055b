// The tensor-core products in which a block owns queries: scores, and scores times keys.
#include "cuda/runtime/launch.cuh"
#include "shared/scores_product.cuh"
#include "staged/cuda/score_matrix.cuh"
#include "staged/cuda/skewed_rows.cuh"

namespace fastattn::staged {
namespace {

// A Job as ScoresProduct describes it, with a RowWriter; or with a RowReader, for QueriesProduct.
template <class T, class Scores>
class QueryJob {
 public:
  using Token = T;
  static constexpr int kLeadRows = 8;
  static __device__ __forceinline__ bool in_fours() { return false; }

  __device__ __forceinline__ QueryJob(const ProductParams& params, const Work& work)
      : scores(matrix_of<T>(params, work).from(work.tile * kOwnedQueries, 0)),
        span(scores.span()),
        features(params.head_dim),
        first_row(kLeadRows - scores.skew()),
        scale(params.scale),
        is_last(params.may_end_tensor(work)) {
    const Sequence& sequence = work.sequence;
    const auto& [output, all_scores, queries, keys] = params.product;
    const int query = work.tile * kOwnedQueries + cuda::warp_index();
    queries_ = {queries.row<T>(sequence.batch, sequence.q_start + query, work.head),
                queries.token_stride, sequence.q_length - query, features};
    keys_ = {keys.row<T>(sequence.batch, sequence.k_start, work.head), keys.token_stride,
             sequence.k_length, features};
    cuda::pin_address(keys_.data);
  }

  // The warp's rows.
  [[nodiscard]] __device__ __forceinline__ cuda::GlobalTile<T> queries() const {
    return {queries_.data, 8 * queries_.stride, (queries_.rows + 7) >> 3, features};
  }
  [[nodiscard]] __device__ __forceinline__ const T* query(int half) const {
    const auto own = queries_.from(scores.row(half), 0);
    return own.rows > 0 ? own.data : nullptr;
  }
  [[nodiscard]] __device__ __forceinline__ cuda::GlobalTile<T> keys() const { return keys_; }
  static __device__ __forceinline__ int step(int position) { return position; }
  static __device__ __forceinline__ int key(int step, int row) { return step - kLeadRows + row; }

  struct Destination {
    QueryJob& job;
    int position;

    [[nodiscard]] __device__ __forceinline__ bool has(int strip) const {
      return job.scores.has(position + strip * kStripKeys);
    }
    __device__ __forceinline__ void store(int strip, Strip values) const {
      values.scale(job.scale);
      job.scores.store(position + strip * kStripKeys, values);
    }
  };
  [[nodiscard]] __device__ __forceinline__ Destination destination(int step) {
    return {*this, step};
  }

  Scores scores;
  int span, features, first_row;
  float scale;
  bool is_last;  // as RowReader takes it

 private:
  cuda::GlobalTile<T> queries_, keys_;
};

// queries = scores . keys, for so many slabs of features at a time.
template <class Job, int kSlabs>
struct QueriesProduct {
  using T = Job::Token;
  static constexpr int kKeys = 64, kResident = 4 / kSlabs;
  using Keys = cuda::Tile<T, Job::kLeadRows + kKeys, 64 * kSlabs>;
  struct Stage {
    cuda::Tile<T, kOwnedQueries, kKeys> scores;  // also stages the output
    Keys keys;
  };
  using Shared = Stage[2];

  static __device__ __forceinline__ void add_step(cuda::Fragment<64> (&sums)[kSlabs],
                                                  const Job& job, const Stage& stage, int row,
                                                  int position) {
    const int lane = cuda::lane_index();
    const uint32_t offset = Keys::offset(job.first_row + lane % 16, lane / 16 * 8);
#pragma unroll
    for (int step = 0; step < kKeys; step += 16) {
      if (step % 32 == 0 && !job.scores.has(position + step)) break;
      cuda::Block scores = cuda::load_left<cuda::Sum::kAlongRows>(stage.scores, row, step);
      if (step == 0 && position == 0) job.scores.trim(scores);
#pragma unroll
      for (int column = 0; column < Keys::kColumns; column += 16) {
        cuda::mma_block<T, T>(&sums[column / 64].x[column % 64 / 2], scores,
                              cuda::load_matrices<true>(stage.keys.address(step, column, offset)));
      }
    }
  }

  //   wait: copies (n), and every warp is done with n - 1   load(n + 1)   compute(n)
  static __device__ __forceinline__ void run(const Job& job) {
    Shared& stages = cuda::dynamic_shared<Shared>();
    const int row = 16 * cuda::warp_index();
#pragma unroll 1
    for (int feature = 0;; feature += Keys::kColumns) {
      cuda::Fragment<64> sums[kSlabs] = {};
#pragma unroll 1
      for (int position = -kKeys, index = 1; position < job.span; position += kKeys, index ^= 1) {
        if (position >= 0) cuda::finish_copy_groups<0>();
        if (const int next = position + kKeys; next < job.span) {
          Stage& stage = stages[index ^ 1];
          job.scores.load_async(stage.scores, row, next, job.is_last);
          load_keys_async(stage.keys, job.keys().from(0, feature),
                          [&](int r) { return job.key(next, r); });
          cuda::commit_copies();
        }
        if (position >= 0) add_step(sums, job, stages[index], row, position);
      }
      __syncwarp();
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        sums[slab].scale(job.scale);
        cuda::store_rows(job.queries().from(0, feature + 64 * slab), sums[slab], stages[0].scores,
                         row);
      }
      if (kSlabs == 1 || feature + Keys::kColumns >= job.features) return;
      __syncthreads();
    }
  }
};

template <class Product>
__global__ void __launch_bounds__(kOwnerThreads, Product::kResident)
    query_tile_kernel(const __grid_constant__ ProductParams params) {
  cuda::wait_for_previous_kernel();
  Work work;
  if (find_work(params.schedule, blockIdx.x, work)) Product::run({params, work});
}

}  // namespace

void launch_query_tiles(const ProductParams& params, bool few_keys, bool overlaps, void* stream) {
  cuda::with_16_bit_type(params.dtype, [&]<class T>(T) {
    const auto launch = [&]<class Product>(Product) {
      constexpr int kBytes = sizeof(typename Product::Shared);
      static_assert(kBytes <= kPortableSharedBytes);
      cuda::launch_kernel<query_tile_kernel<Product>>(
          {params.schedule.tickets, kOwnerThreads, kBytes, overlaps}, stream, params);
    };
    const bool wide = params.head_dim > 64;
    if (params.product.output == Axis::kScores) {
      using Job = QueryJob<T, RowWriter<T>>;
      if (wide) return launch(ScoresProduct<Job, 2>{});
      return few_keys ? launch(ScoresProduct<Job, 1, 2>{}) : launch(ScoresProduct<Job, 1>{});
    }
    using Job = QueryJob<T, RowReader<T>>;
    wide ? launch(QueriesProduct<Job, 2>{}) : launch(QueriesProduct<Job, 1>{});
  });
}

}  // namespace fastattn::staged
