// The CUDA runtime as a caller of the library would use it.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <functional>
#include <memory>
#include <stdexcept>

#include "support/device.h"

namespace fastattn::test {

// The GPU backends of a family that has no sm90 kernel.
inline constexpr std::array<fastattn_backend, 2> kGeneralAndSm80{FASTATTN_BACKEND_GENERAL,
                                                                 FASTATTN_BACKEND_SM80};

inline void require_cuda(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline cudaStream_t cuda_stream(fastattn_stream stream) {
  return static_cast<cudaStream_t>(native_stream(stream));
}

using OwnedCudaStream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;

inline OwnedCudaStream create_cuda_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  require_cuda(cudaStreamCreateWithFlags(&stream, flags));
  return {stream, cudaStreamDestroy};
}

using OwnedGraph = std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)>;

// Captures in the global mode, where any call that waits or allocates is an error.
inline OwnedGraph capture(fastattn_stream stream, const std::function<fastattn_status()>& work) {
  cudaStream_t native = cuda_stream(stream);
  require_cuda(cudaStreamBeginCapture(native, cudaStreamCaptureModeGlobal));
  const fastattn_status status = work();
  cudaGraph_t graph = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(native, &graph);
  require(status);
  require_cuda(ended);
  cudaGraphExec_t executable = nullptr;
  require_cuda(cudaGraphInstantiate(&executable, graph, 0));
  require_cuda(cudaGraphDestroy(graph));
  return {executable, cudaGraphExecDestroy};
}

inline void launch_graph(const OwnedGraph& graph, fastattn_stream stream) {
  require_cuda(cudaGraphLaunch(graph.get(), cuda_stream(stream)));
}

}  // namespace fastattn::test
