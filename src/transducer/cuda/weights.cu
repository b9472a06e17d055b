// Padding the weights for cuBLAS, and summing their gradients.
#include "cuda/runtime/launch.cuh"
#include "shared/general_product.cuh"
#include "transducer/cuda/projection.h"

namespace fastattn::transducer {
namespace {

constexpr int kThreads = 256;

struct Params {
  FusedProblem problem;
  PaddedWeight padded;
  int64_t count;
  void* h = nullptr;
  WeightSums sums = {};
  const Utterance* summary = nullptr;  // the table's last entry
};

__global__ void pad_weight_kernel(const __grid_constant__ Params params) {
  const FusedProblem& p = params.problem;
  for (int64_t i = cuda::grid_thread(); i < params.count; i += cuda::grid_threads()) {
    const auto v = static_cast<int>(i / params.padded.pitch),
               feature = static_cast<int>(i % params.padded.pitch);
    float value = 0;
    if (v < p.loss.classes && feature < p.joint.features) value = element(p.weight, v, feature);
    cuda::store_float(params.padded.data, p.dtype, i, value);
    if (feature != 0) continue;
    const bool has_bias = v < p.loss.classes && p.bias.data != nullptr;
    cuda::store_float(params.padded.bias, p.dtype, v, has_bias ? element(p.bias, v, 0) : 0.0F);
  }
}

__global__ void pad_features_kernel(const __grid_constant__ Params params) {
  const int features = params.problem.joint.features, extra = params.padded.pitch - features;
  for (int64_t i = cuda::grid_thread(); i < params.count; i += cuda::grid_threads()) {
    const auto column = static_cast<int>(features + i % extra);
    cuda::store_float(params.h, params.problem.dtype, i / extra * params.padded.pitch + column,
                      column == params.padded.features ? 1 : 0);
  }
}

// Over [V][H + 1], where the last column is the bias.
__global__ void finish_kernel(const __grid_constant__ Params params) {
  const FusedProblem& p = params.problem;
  const WeightSums& sums = params.sums;
  const PaddedWeight& padded = params.padded;
  for (int64_t i = cuda::grid_thread(); i < params.count; i += cuda::grid_threads()) {
    const auto v = static_cast<int>(i / (p.joint.features + 1)),
               feature = static_cast<int>(i % (p.joint.features + 1));
    const bool is_bias = feature == p.joint.features, apart = is_bias && sums.bias != nullptr;
    const StridedMatrix& output = is_bias ? p.dbias : p.dweight;
    if (output.data == nullptr) continue;
    const float* part =
        apart ? sums.bias + v
              : sums.weight + int64_t{v} * padded.pitch + (is_bias ? padded.features : feature);
    const int64_t stride = apart ? sums.bias_pitch : int64_t{padded.classes} * padded.pitch;
    float sum = params.summary->faulty ? nanf("") : 0;
#pragma unroll 8
    for (int k = 0; k < (apart ? sums.bias_copies : sums.slices); ++k) sum += part[k * stride];
    set_element(output, v, is_bias ? 0 : feature, sum);
  }
}

template <auto kKernel>
void launch(const Params& params, void* stream) {
  cuda::launch_kernel<kKernel>(cuda::strided_grid(params.count, kThreads), stream, params);
}

}  // namespace

void pad_weight(const FusedProblem& problem, const PaddedWeight& weight, void* stream) {
  launch<pad_weight_kernel>({problem, weight, int64_t{weight.classes} * weight.pitch}, stream);
}

void pad_features(const FusedProblem& problem, const PaddedWeight& weight, void* h, int rows,
                  void* stream) {
  launch<pad_features_kernel>(
      {problem, weight, int64_t{rows} * (weight.pitch - problem.joint.features), h}, stream);
}

void finish_weight_gradients(const FusedProblem& problem, const PaddedWeight& weight,
                             const WeightSums& sums, const NodeTable& table, void* stream) {
  const int64_t count = int64_t{problem.loss.classes} * (problem.joint.features + 1);
  launch<finish_kernel>({problem, weight, count, nullptr, sums, table.entries + table.count},
                        stream);
}

}  // namespace fastattn::transducer
