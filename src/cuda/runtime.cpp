#include "cuda/runtime.h"

#include "core/error.h"

namespace fastattn::cuda {
namespace {

template <class Function>
void find(const char* name, Function& function) {
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault),
        "find a driver function");
  if (address == nullptr) fail(FASTATTN_ERROR_CUDA, "the CUDA driver lacks ", name);
  function = reinterpret_cast<Function>(address);
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  fail(status == cudaErrorMemoryAllocation ? FASTATTN_ERROR_OUT_OF_MEMORY : FASTATTN_ERROR_CUDA,
       "CUDA failed to ", action, ": ", cudaGetErrorString(status));
}

const Driver& driver() {
  static const Driver functions = [] {
    Driver result{};
    find("cuCtxGetCurrent", result.get_current);
    find("cuCtxSetCurrent", result.set_current);
    find("cuTensorMapEncodeTiled", result.encode_tensor_map);
    return result;
  }();
  return functions;
}

CUcontext primary_context(int ordinal) {
  CUcontext previous = nullptr, primary = nullptr;
  driver().get_current(&previous);
  const cudaError_t status = cudaSetDevice(ordinal);
  driver().get_current(&primary);
  driver().set_current(previous);
  check(status, "start the device");
  return primary;
}

// Whoever has a CUcontext has found the driver already, so driver() cannot throw here.
// NOLINTBEGIN(bugprone-exception-escape)
DeviceScope::DeviceScope(CUcontext wanted) noexcept : wanted_(wanted) {
  driver().get_current(&previous_);
  if (previous_ != wanted_) driver().set_current(wanted_);
}

DeviceScope::~DeviceScope() {
  if (previous_ != wanted_) driver().set_current(previous_);
}
// NOLINTEND(bugprone-exception-escape)

PoolMemory::PoolMemory(Queue queue, uint64_t bytes) : stream_(queue.stream) {
  if (bytes == 0) return;
  const cudaError_t status = cudaMallocFromPoolAsync(&data_, bytes, queue.pool, queue.stream);
  if (status != cudaSuccess) check(status, concat("allocate ", bytes, " bytes").c_str());
}

PoolMemory::~PoolMemory() {
  if (data_ != nullptr) cudaFreeAsync(data_, stream_);
}

}  // namespace fastattn::cuda
