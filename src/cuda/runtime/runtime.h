// Host-side use of the CUDA runtime and driver.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

namespace fastattn::cuda {

// Throws unless `status` is success. `action` completes "CUDA failed to ...".
void check(cudaError_t status, const char* action);
void check(CUresult status, const char* action);

// Queues the zeroing of `count` elements.
template <class T>
void clear(T* data, int64_t count, void* stream) {
  if (count > 0)
    check(cudaMemsetAsync(data, 0, count * sizeof(T), static_cast<cudaStream_t>(stream)),
          "clear memory");
}

// The driver is never linked: its functions are found through the runtime on first use.
struct Driver {
  decltype(&cuCtxGetCurrent) get_current;
  decltype(&cuCtxSetCurrent) set_current;
  decltype(&cuCtxGetId) context_id;
  decltype(&cuCtxGetDevResource) context_resource;
  CUresult (*stream_context)(CUstream, CUcontext*);
  decltype(&cuTensorMapEncodeTiled) encode_tensor_map;
};
const Driver& driver();

// The driver's context that the runtime uses for a device.
CUcontext primary_context(int ordinal);

// Of this thread's context. Unlike its handle, it is never used again for another.
uint64_t current_context_id();

// Makes one of a device's contexts current for a scope. cudaSetDevice could not restore "none", and
// would start device 0 in a process that never uses it.
class DeviceScope {
 public:
  explicit DeviceScope(CUcontext wanted) noexcept;
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  CUcontext previous_ = nullptr;
  CUcontext wanted_;
};

// Lets this thread allocate and free while some stream is being captured into a graph.
class RelaxedCapture {
 public:
  RelaxedCapture() noexcept { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace fastattn::cuda
