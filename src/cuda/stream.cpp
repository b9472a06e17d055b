#include "cuda/fork.h"
#include "cuda/gpu.h"
#include "cuda/transfer.h"

namespace fastattn::cuda {

GpuStream::GpuStream(const std::shared_ptr<GpuContext>& context, cudaStream_t stream)
    : Stream(context),
      gpu_(*context),
      queue_{stream, context->pool()},
      faults_(context->fault_records().acquire()) {}

GpuStream::~GpuStream() {
  if (lost_to_fork()) return;
  gpu_.fault_records().release(faults_);
  if (owned_) {
    const DeviceScope scope(gpu_.native());
    cudaStreamDestroy(queue_.stream);
  }
}

void GpuStream::create_own() {
  cuda::check(cudaStreamCreateWithFlags(&queue_.stream, cudaStreamNonBlocking), "create a stream");
  owned_ = true;
}

void GpuStream::wait() {
  const DeviceScope scope = gpu_.enter();
  cuda::check(cudaStreamSynchronize(queue_.stream), "finish the stream's work");
}

void GpuStream::check() {
  refuse_after_fork();
  throw_recorded_fault(faults_);
}

void GpuStream::copy(const fastattn_tensor& destination, const fastattn_tensor& source) {
  const DeviceScope scope = gpu_.enter();
  transfer(destination, source, queue_);
}

void GpuStream::run(const char* operation, Workspace workspace,
                    const std::function<void(const Launch&)>& launch) {
  const DeviceScope scope = gpu_.enter();
  const PoolMemory pooled(queue_, workspace.data == nullptr ? workspace.bytes : 0);
  launch({.parallelism = device().parallelism,
          .stream = queue_.stream,
          .workspace = workspace.data != nullptr ? workspace.data : pooled.data(),
          .overlaps = device().overlaps,
          .faults = {faults_.record, faults_.owner, operation}});
}

}  // namespace fastattn::cuda
