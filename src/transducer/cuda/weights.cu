// The fused loss's own copies of the weights, and the last sums of their gradients.
#include "cuda/ptx/chunk.cuh"
#include "cuda/runtime/launch.cuh"
#include "shared/general_product.cuh"
#include "transducer/cuda/images.cuh"

namespace fastattn::transducer {
namespace {

constexpr int kThreads = 256;

struct CopyParams {
  StridedMatrix source;
  int32_t rows, columns;  // of the source
  Buffer copy;
};

// A thread takes 8 columns. Neighbours go along whichever axis of the source is the denser.
template <class T>
__global__ void copy_weight_kernel(const __grid_constant__ CopyParams params) {
  const Buffer& copy = params.copy;
  const int runs = copy.pitch / 8;
  const bool down = params.source.row_stride < params.source.column_stride;
  for (int64_t i = cuda::grid_thread(); i < int64_t{copy.rows} * runs; i += cuda::grid_threads()) {
    const auto row = static_cast<int>(down ? i % copy.rows : i / runs),
               column = static_cast<int>(down ? i / copy.rows : i % runs) * 8;
    const int from = copy.tiled ? unpermuted(row) : row;
    cuda::Chunk<T>::of([&](int k) {
      const bool exists = from < params.rows && column + k < params.columns;
      return exists ? element(params.source, from, column + k) : 0.0F;
    }).store(place_in<T>(copy, row, column));
  }
}

struct BiasParams {
  StridedMatrix bias;
  int32_t classes, count;
  void* copy;
  fastattn_dtype dtype;
  float padding;
};

__global__ void copy_bias_kernel(const __grid_constant__ BiasParams params) {
  const auto v = static_cast<int>(cuda::grid_thread());
  if (v >= params.count) return;
  float value = params.padding;
  if (v < params.classes) value = params.bias.data != nullptr ? element(params.bias, v, 0) : 0.0F;
  cuda::store_float(params.copy, params.dtype, v, value);
}

struct FinishParams {
  FusedProblem problem;
  PartialSums dweight, dbias;
  const Utterance* summary;  // the table's last entry
};

// Over [V + D][H + 1], where the last column is the bias.
__global__ void finish_kernel(const __grid_constant__ FinishParams params) {
  const FusedProblem& p = params.problem;
  const int columns = p.joint.features + 1;
  for (int64_t i = cuda::grid_thread(); i < int64_t{p.loss.width()} * columns;
       i += cuda::grid_threads()) {
    const bool is_bias = i % columns == p.joint.features;
    const auto v = static_cast<int>(i / columns),
               column = is_bias ? 0 : static_cast<int>(i % columns);
    const StridedMatrix& output = is_bias ? p.dbias : p.dweight;
    if (output.data == nullptr) continue;
    const PartialSums& sums = is_bias ? params.dbias : params.dweight;
    const float* part = sums.data + v * sums.class_stride + column;
    float sum = params.summary->faulty ? nanf("") : 0;
#pragma unroll 8
    for (int k = 0; k < sums.parts; ++k) sum += part[k * sums.part_stride];
    set_element(output, v, column, sum);
  }
}

}  // namespace

void copy_weight(const FusedProblem& problem, const Buffer& copy, bool transposed, void* stream) {
  const int32_t classes = problem.loss.width(), features = problem.joint.features;
  const CopyParams params = transposed
                                ? CopyParams{problem.weight.transposed(), features, classes, copy}
                                : CopyParams{problem.weight, classes, features, copy};
  cuda::with_float_type(problem.dtype, [&]<class T>(T) {
    cuda::launch_kernel<copy_weight_kernel<T>>(
        cuda::strided_grid(int64_t{copy.rows} * copy.pitch / 8, kThreads), stream, params);
  });
}

void copy_bias(const FusedProblem& problem, void* copy, fastattn_dtype dtype, int32_t count,
               float padding, void* stream) {
  cuda::launch_kernel<copy_bias_kernel>(
      {ceil_div(count, kThreads), kThreads}, stream,
      BiasParams{problem.bias, problem.loss.width(), count, copy, dtype, padding});
}

void finish_weight_gradients(const FusedProblem& problem, const PartialSums& dweight,
                             const PartialSums& dbias, const NodeTable& table, void* stream) {
  const int64_t count = int64_t{problem.loss.width()} * (problem.joint.features + 1);
  cuda::launch_kernel<finish_kernel>(
      cuda::strided_grid(count, kThreads), stream,
      FinishParams{problem, dweight, dbias, table.entries + table.count});
}

}  // namespace fastattn::transducer
