#include "cuda/runtime/fork.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/transfer.h"

namespace fastattn::cuda {
namespace {

int device_of(CUcontext context) {
  const DeviceScope scope(context);
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "find the stream's device");
  return ordinal;
}

int multiprocessors_of(CUcontext context) {
  CUdevResource resource{};
  check(driver().context_resource(context, &resource, CU_DEV_RESOURCE_TYPE_SM),
        "count the context's multiprocessors");
  return static_cast<int>(resource.sm.smCount);
}

}  // namespace

GpuStream::GpuStream(const std::shared_ptr<GpuContext>& context, cudaStream_t stream)
    : Stream(context),
      gpu_(*context),
      queue_{stream, &context->pool()},
      faults_(context->fault_records().acquire()) {}

GpuStream::~GpuStream() {
  if (lost_to_fork()) return;
  if (is_capturing()) abandon_graph();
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

// It is asked for at each call: a default stream is that of whichever context the thread has.
CUcontext GpuStream::own_context() const {
  refuse_after_fork();
  if (owned_) return gpu_.native();
  cudaStream_t stream = queue_.stream;
  const bool is_default =
      stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
  CUcontext context = nullptr;
  if (is_default) {
    driver().get_current(&context);
  } else {
    const DeviceScope scope(gpu_.native());
    cuda::check(driver().stream_context(stream, &context), "find the stream's context");
  }
  if (context == nullptr || context == gpu_.native()) return gpu_.native();
  const int ordinal = device_of(context);
  if (ordinal == device().ordinal) return context;
  if (is_default) return gpu_.native();
  refuse("stream is on device ", ordinal, ", but its context is for device ", device().ordinal);
}

void GpuStream::wait() {
  const DeviceScope scope(own_context());
  cuda::check(cudaStreamSynchronize(queue_.stream), "finish the stream's work");
}

void GpuStream::check() {
  refuse_after_fork();
  throw_recorded_fault(faults_);
}

void GpuStream::copy(const fastattn_tensor& destination, const fastattn_tensor& source) {
  const DeviceScope scope(own_context());
  transfer(destination, source, queue_);
}

void GpuStream::run(const char* operation, Workspace workspace,
                    const std::function<void(const Launch&)>& launch) {
  CUcontext context = own_context();
  const DeviceScope scope(context);
  const TemporaryMemory pooled(queue_, workspace.data == nullptr ? workspace.bytes : 0,
                               TemporaryMemory::Waiting::kNever);
  launch(
      {.parallelism = context == gpu_.native() ? device().parallelism : multiprocessors_of(context),
       .stream = queue_.stream,
       .workspace = workspace.data != nullptr ? workspace.data : pooled.data(),
       .overlaps = device().overlaps,
       .multiprocessors = device().parallelism,
       .faults = {faults_.record, faults_.owner, operation},
       .pool = queue_.pool});
}

}  // namespace fastattn::cuda
