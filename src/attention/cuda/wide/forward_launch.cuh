// A kernel of forward for wide heads, as an entry of the kernel table.
#pragma once

#include "attention/cuda/common/instances.cuh"
#include "attention/cuda/kernels.h"
#include "attention/cuda/wide/forward.h"

namespace fastattn::attention {

// Each architecture specialises it for its shape.
template <class T, class Shape>
class WideBlock;

template <class Shape>
void launch_wide_blocks(const WideParams& params, bool overlaps, void* stream) {
  cuda::with_16_bit_type(params.problem.dtype, [&]<class T>(T) {
    using Block = WideBlock<T, Shape>;
    cuda::launch_kernel<tuned_kernel<Block, 1>>(
        {int64_t{params.schedule.tickets} * params.splits, Block::kThreads,
         sizeof(typename Block::Shared), overlaps},
        stream, params);
  });
}

template <class Shape>
inline constexpr WideKernel kWideKernel{Shape::kQueries, WideBlock<cuda::Half, Shape>::map_keys,
                                        launch_wide_blocks<Shape>};

template <class Shape>
uint64_t WideForward<Shape>::workspace_size(const ForwardProblem& problem) {
  return wide_forward_workspace(problem, kWideKernel<Shape>);
}

template <class Shape>
void WideForward<Shape>::launch(const ForwardProblem& problem, const Launch& launch) {
  wide_forward(problem, kWideKernel<Shape>, launch);
}

}  // namespace fastattn::attention
