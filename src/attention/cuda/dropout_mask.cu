#include "cuda/launch.cuh"
#include "kernels/attention/dropout_map.h"
#include "kernels/attention/launch/kernels.h"

namespace fastattn::attention {
namespace {

__host__ __device__ int64_t element_count(const DropoutMaskProblem& p) {
  return p.keys == 0 || p.queries == 0 ? 0 : p.batch * p.heads * p.queries * p.keys;
}

__global__ void dropout_mask_kernel(const __grid_constant__ DropoutMaskProblem p) {
  const PhiloxKey stream = p.dropout.key();
  for (int64_t index = cuda::grid_thread(); index < element_count(p);
       index += cuda::grid_threads()) {
    const int64_t row = index / p.keys, matrix = row / p.queries;
    const auto key = static_cast<int>(index % p.keys), query = static_cast<int>(row % p.queries);
    const auto head = static_cast<int>(matrix % p.heads),
               batch = static_cast<int>(matrix / p.heads);
    static_cast<uint8_t*>(p.mask.data)[p.mask.offset(batch, head, query, key)] =
        is_kept(p.dropout, stream, batch, head, query, key) ? 1 : 0;
  }
}

}  // namespace

void dropout_mask_general(const DropoutMaskProblem& problem, const Launch& launch) {
  cuda::launch_kernel<dropout_mask_kernel>(cuda::strided_grid(element_count(problem), 256),
                                           launch.stream, problem);
}

}  // namespace fastattn::attention
