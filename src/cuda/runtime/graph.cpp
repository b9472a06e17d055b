// Capturing a GPU stream's calls as a CUDA graph, and launching that.
#include <mutex>

#include "cuda/runtime/fork.h"
#include "cuda/runtime/gpu.h"

namespace fastattn::cuda {
namespace {

// Its calls never run again: they only keep their plans' tables alive.
class GpuGraph final : public Graph {
 public:
  GpuGraph(const std::shared_ptr<GpuStream>& stream, std::vector<CapturedCall> calls,
           cudaGraph_t captured)
      : Graph(stream, std::move(calls)), gpu_stream_(*stream) {
    check(cudaGraphInstantiate(&executable_, captured, 0), "instantiate the graph");
  }

  ~GpuGraph() override {
    if (lost_to_fork()) return;
    const DeviceScope scope(static_cast<GpuContext&>(gpu_stream_.context()).native());
    const RelaxedCapture relaxed;
    cudaGraphExecDestroy(executable_);  // a launch in flight still finishes
  }

  void launch() override {
    const DeviceScope scope(gpu_stream_.own_context());
    const std::scoped_lock lock(launching_);
    check(cudaGraphLaunch(executable_, static_cast<cudaStream_t>(gpu_stream_.native())),
          "launch the graph");
  }

 private:
  GpuStream& gpu_stream_;
  cudaGraphExec_t executable_ = nullptr;
  std::mutex launching_;  // CUDA's graphs are not thread-safe
};

}  // namespace

void GpuStream::start_graph() {
  const DeviceScope scope(own_context());
  if (queue_.stream == nullptr || queue_.stream == cudaStreamLegacy) {
    fail(FASTATTN_ERROR_UNSUPPORTED,
         "stream is the legacy default stream, which cannot capture: use fastattn_stream_create");
  }
  // The relaxed mode restricts no other thread, and lets any thread end the capture.
  cuda::check(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeRelaxed),
              "begin the capture");
}

std::shared_ptr<Graph> GpuStream::finish_graph(std::vector<CapturedCall> calls) {
  const DeviceScope scope(own_context());
  const RelaxedCapture relaxed;
  cudaGraph_t captured = nullptr;
  cuda::check(cudaStreamEndCapture(queue_.stream, &captured), "end the capture");
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(captured, cudaGraphDestroy);
  return std::make_shared<GpuGraph>(std::static_pointer_cast<GpuStream>(shared_from_this()),
                                    std::move(calls), captured);
}

void GpuStream::abandon_graph() const noexcept {
  const DeviceScope scope(gpu_.native());
  cudaGraph_t captured = nullptr;
  if (cudaStreamEndCapture(queue_.stream, &captured) == cudaSuccess) cudaGraphDestroy(captured);
}

}  // namespace fastattn::cuda
