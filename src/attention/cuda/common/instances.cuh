// Launching the instantiation of a tuned kernel that suits a problem's type and features.
#pragma once

#include "attention/cuda/common/scores.cuh"
#include "cuda/ptx/numeric.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {

template <class Kernel, int kResident>
__global__ void __launch_bounds__(Kernel::kThreads, kResident)
    tuned_kernel(const __grid_constant__ typename Kernel::Params params) {
  Kernel::run(params);
}

template <template <class, class, Variant> class Family, class Shape, int kSharedLimit,
          class Params>
void launch_variant(const Params& params, int64_t blocks, bool overlaps_previous, void* stream) {
  cuda::with_16_bit_type(params.problem.dtype, [&]<class T>(T) {
    const auto offer = [&]<Variant kVariant>() {
      if constexpr (kVariant >= Shape::kPlainest && kVariant <= Shape::kRichest) {
        using Kernel = Family<T, Shape, kVariant>;
        constexpr int kSharedBytes = sizeof(typename Kernel::Shared);
        static_assert(kSharedBytes <= kSharedLimit, "the tiles do not fit in shared memory");
        if (variant_for(params.problem, Shape::kRichest) != kVariant) return;
        cuda::launch_kernel<tuned_kernel<Kernel, Shape::kResident>>(
            {blocks, Kernel::kThreads, kSharedBytes, overlaps_previous}, stream, params);
      }
    };
    offer.template operator()<Variant::kPlain>();
    offer.template operator()<Variant::kDropout>();
    offer.template operator()<Variant::kFull>();
    offer.template operator()<Variant::kBias>();
  });
}

}  // namespace fastattn::attention
