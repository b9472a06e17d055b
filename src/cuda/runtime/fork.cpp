#include "cuda/runtime/fork.h"

#include <pthread.h>

#include <atomic>

#include "core/error.h"

namespace fastattn::cuda {
namespace {

constinit std::atomic<bool> started = false;
constinit bool lost = false;  // written only while a child has one thread

[[maybe_unused]] const int kRegistered = pthread_atfork(nullptr, nullptr, [] { lost = started; });

}  // namespace

cudaError_t start_and_count_devices(int& count) {
  if (lost) return cudaErrorInitializationError;
  started = true;  // first, since another thread may fork during the call
  const cudaError_t status = cudaGetDeviceCount(&count);
  // Without a GPU nothing has started, and a child should hear the same reason as its parent.
  if (status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver) started = false;
  return status;
}

bool lost_to_fork() noexcept { return lost; }

void refuse_after_fork() {
  if (lost) {
    fail(FASTATTN_ERROR_NO_DEVICE,
         "this process was forked after its parent first used CUDA, so it cannot use a GPU: fork "
         "earlier, or start the child with exec");
  }
}

}  // namespace fastattn::cuda
