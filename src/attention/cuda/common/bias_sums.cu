#include <algorithm>

#include "attention/cuda/common/bias_sums.h"
#include "attention/cuda/common/gradient_buffers.h"
#include "attention/cuda/common/tile_map.h"
#include "cuda/ptx/fragment.cuh"
#include "cuda/ptx/numeric.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kThreads = 256;
constexpr int kSinkCopies = 16;  // so that few blocks add to one address at a time
// Copies of a small bias may take this many floats for each multiprocessor: four of its tiles.
constexpr int64_t kFloatsEach = 4 * 64 * 64;

// A copy has room for whole patches.
constexpr int kPatchQueries = BiasSink::kPatchQueries, kPatchKeys = BiasSink::kPatchKeys;
int64_t pitch_of(const BackwardProblem& p) { return round_up(p.dbias_shape[3], kPatchKeys); }
int64_t matrix_size(const BackwardProblem& p) {
  return round_up(p.dbias_shape[2], kPatchQueries) * pitch_of(p);
}

int64_t copy_size(const BackwardProblem& p) {
  return int64_t{p.dbias_shape[0]} * p.dbias_shape[1] * matrix_size(p);
}

// Only a bias that the sequences or the heads share needs any.
int64_t capacity_of(const BackwardProblem& p) {
  if (p.dbias.data == nullptr) return 0;
  const double one =
      std::max(p.dbias_shape[0], p.dbias_shape[1]) * static_cast<double>(matrix_size(p));
  const double many = std::min(one * p.batch, static_cast<double>(kFloatsEach * p.multiprocessors));
  return static_cast<int64_t>(
      std::min(std::max(one, many), static_cast<double>(most_quadratic_bytes(p)) / sizeof(float)));
}

int32_t fitting_copies(const BackwardProblem& p, int32_t wanted) {
  return static_cast<int32_t>(
      std::min<int64_t>(capacity_of(p) / std::max<int64_t>(copy_size(p), 1), wanted));
}

ScoreTensor first_copy(const BackwardProblem& p, BiasSums sums) {
  const auto& [batch, heads, queries, keys] = p.dbias_shape;
  const int64_t pitch = pitch_of(p), matrix = matrix_size(p);
  return {sums.data,
          FASTATTN_DTYPE_FLOAT32,
          batch > 1 ? heads * matrix : 0,
          heads > 1 ? matrix : 0,
          pitch,
          1};
}

bool is_summed(const BackwardProblem& p) {
  return p.dbias_shape[0] < p.batch || p.dbias_shape[1] < p.heads;
}

struct Params {
  ScoreTensor dbias;
  int32_t shape[4];
  BiasSink sums;
};

// A warp takes 32 keys of a row at a time. With no copies, it writes zeros.
__global__ void __launch_bounds__(kThreads)
    add_copies_kernel(const __grid_constant__ Params params) {
  const auto& [dbias, shape, sums] = params;
  const int pieces = ceil_div(shape[3], 32);
  const int64_t count = int64_t{shape[0]} * shape[1] * shape[2] * pieces;
  for (int64_t index = cuda::grid_thread() / 32; index < count;
       index += cuda::grid_threads() / 32) {
    const int64_t row = index / pieces, matrix = row / shape[2];
    const auto key =
                   static_cast<int>(index - row * pieces) * 32 + static_cast<int>(threadIdx.x % 32),
               query = static_cast<int>(row - matrix * shape[2]),
               batch = static_cast<int>(matrix) / shape[1],
               head = static_cast<int>(matrix) % shape[1];
    if (key >= shape[3]) continue;
    const float* from =
        static_cast<const float*>(sums.target.data) + sums.target.offset(batch, head, query, key);
    float sum = 0;
#pragma unroll 8
    for (int copy = 0; copy < sums.copies; ++copy) sum += from[copy * sums.copy_stride];
    cuda::store_float(dbias.data, dbias.dtype, dbias.offset(batch, head, query, key), sum);
  }
}

// A warp takes a patch at a time.
__global__ void __launch_bounds__(kThreads)
    add_patches_kernel(const __grid_constant__ Params params) {
  const auto& [dbias, shape, sums] = params;
  const int across = ceil_div(shape[3], kPatchKeys), down = ceil_div(shape[2], kPatchQueries);
  const int64_t count = sums.copy_stride / 4;
  for (int64_t index = cuda::grid_thread(); index < count; index += cuda::grid_threads()) {
    float sum[4] = {};
#pragma unroll 8
    for (int copy = 0; copy < sums.copies; ++copy) {
      const float4 own = static_cast<const float4*>(sums.target.data)[copy * count + index];
      sum[0] += own.x, sum[1] += own.y, sum[2] += own.z, sum[3] += own.w;
    }
    const int64_t patch = index / 32, row = patch / across;
    const auto matrix = static_cast<int>(row / down);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int query = static_cast<int>(row % down) * kPatchQueries + cuda::lane_column() + i % 2,
                key = static_cast<int>(patch % across) * kPatchKeys + cuda::lane_row() +
                      8 * cuda::half_of(i);
      if (query >= shape[2] || key >= shape[3]) continue;
      cuda::store_float(dbias.data, dbias.dtype,
                        dbias.offset(matrix / shape[1], matrix % shape[1], query, key), sum[i]);
    }
  }
}

void add_copies(const BackwardProblem& p, const BiasSink& sums, void* stream) {
  const auto& [batch, heads, queries, keys] = p.dbias_shape;
  cuda::launch_kernel<add_copies_kernel>(
      cuda::strided_grid(int64_t{batch} * heads * queries * round_up(keys, 32), kThreads), stream,
      Params{p.dbias, {batch, heads, queries, keys}, sums});
}

}  // namespace

BiasSums take_bias_sums(const BackwardProblem& problem, WorkspaceCutter& cutter) {
  return {cutter.take<float>(capacity_of(problem))};
}

void sum_bias_tiles(const BackwardProblem& problem, BiasSums sums, void* stream,
                    const std::function<void(const BackwardProblem&)>& launch) {
  if (problem.dbias.data == nullptr) return;
  const int32_t most = fitting_copies(problem, problem.dbias_sequences);
  if (most < 2) return launch(problem);
  BackwardProblem split = problem;
  split.dbias_sequences = ceil_div(problem.batch, most);
  split.dbias_shape[0] = ceil_div(problem.batch, split.dbias_sequences);
  split.dbias = first_copy(problem, sums);
  split.dbias.batch_stride = copy_size(problem);
  launch(split);
  add_copies(problem, {first_copy(problem, sums), split.dbias_shape[0], copy_size(problem)},
             stream);
}

bool suits_bias_sink(const BackwardProblem& p) {
  // The gain of a long row would have to come out of each element.
  const bool has_gain =
      p.dtype == FASTATTN_DTYPE_FLOAT16 && p.keys.max_length > GradientBound::kLongRow;
  if (p.dbias.data == nullptr || has_gain || p.dbias_shape[2] < p.queries.max_length ||
      p.dbias_shape[3] < p.keys.max_length)
    return false;
  return is_summed(p) ? !p.deterministic && fitting_copies(p, 1) == 1 : p.dbias.key_stride == 1;
}

BiasSink make_bias_sink(const BackwardProblem& problem, BiasSums sums) {
  if (!is_summed(problem)) return {problem.dbias, 0, 0};
  return {first_copy(problem, sums), fitting_copies(problem, kSinkCopies), copy_size(problem)};
}

void open_bias_sink(const BackwardProblem& p, const BiasSink& sink, void* stream) {
  if (sink.target.data == nullptr) return;
  if (sink.copies > 0)
    return cuda::clear(static_cast<float*>(sink.target.data), sink.copies * sink.copy_stride,
                       stream);
  const bool may_skip = p.band.bounded() || p.layout().has_tables() ||
                        (p.features() & kMasks) != 0 || p.bias.head_stride == 0 ||
                        p.bias.query_stride == 0;
  if (may_skip) add_copies(p, {}, stream);
}

void close_bias_sink(const BackwardProblem& problem, const BiasSink& sink, void* stream) {
  if (sink.copies == 0) return;
  const auto& [batch, heads, queries, keys] = problem.dbias_shape;
  cuda::launch_kernel<add_patches_kernel>(
      cuda::strided_grid(sink.copy_stride / 4, kThreads), stream,
      Params{problem.dbias, {batch, heads, queries, keys}, sink});
}

}  // namespace fastattn::attention
