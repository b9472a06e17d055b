#include "cuda/runtime/runtime.h"

#include "core/error.h"

namespace fastattn::cuda {
namespace {

template <class Function>
void find(const char* name, Function& function) {
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, 12040, cudaEnableDefault),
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

// The runtime's errors have the numbers of the driver's.
void check(CUresult status, const char* action) { check(static_cast<cudaError_t>(status), action); }

const Driver& driver() {
  static const Driver functions = [] {
    Driver result{};
    find("cuCtxGetCurrent", result.get_current);
    find("cuCtxSetCurrent", result.set_current);
    find("cuCtxGetId", result.context_id);
    find("cuCtxGetDevResource", result.context_resource);
    find("cuStreamGetCtx", result.stream_context);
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

uint64_t current_context_id() {
  unsigned long long id = 0;
  check(driver().context_id(nullptr, &id), "identify the current context");
  return id;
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

}  // namespace fastattn::cuda
