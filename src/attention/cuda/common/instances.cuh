// Launching the instantiation of a tuned kernel that suits a problem's type and features.
#pragma once

#include "attention/cuda/shapes.h"
#include "cuda/ptx/numeric.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {

template <class Kernel, int kResident>
__global__ void __launch_bounds__(Kernel::kThreads, kResident)
    tuned_kernel(const __grid_constant__ typename Kernel::Params params) {
  Kernel::run(params);
}

template <template <class, class, Features> class Family, class Shape, int kSharedLimit,
          size_t kIndex = 0, class Params>
void launch_instance(Features features, const Params& params, int64_t blocks,
                     bool overlaps_previous, void* stream) {
  constexpr Features kFeatures = Shape::kInstances[kIndex];
  if constexpr (kIndex + 1 < Shape::kInstances.size()) {
    if (features != kFeatures)
      return launch_instance<Family, Shape, kSharedLimit, kIndex + 1>(features, params, blocks,
                                                                      overlaps_previous, stream);
  }
  cuda::with_16_bit_type(params.problem.dtype, [&]<class T>(T) {
    using Kernel = Family<T, Shape, kFeatures>;
    constexpr int kSharedBytes = sizeof(typename Kernel::Shared);
    static_assert(kSharedBytes <= kSharedLimit, "the tiles do not fit in shared memory");
    cuda::launch_kernel<tuned_kernel<Kernel, Shape::kResident>>(
        {blocks, Kernel::kThreads, kSharedBytes, overlaps_previous}, stream, params);
  });
}

}  // namespace fastattn::attention
