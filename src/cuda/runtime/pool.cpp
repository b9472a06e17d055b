#include "cuda/runtime/pool.h"

#include <limits>

#include "core/error.h"

namespace fastattn::cuda {

bool Pool::is_supported() const {
  if (pool_ != nullptr) return true;
  int supported = 0;
  check(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, ordinal_),
        "describe the device");
  return supported != 0;
}

cudaMemPool_t Pool::get() {
  if (pool_ != nullptr) return pool_;
  const std::scoped_lock lock(creating_);
  if (pool_ != nullptr) return pool_;
  const RelaxedCapture relaxed;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, ordinal_};
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "create a memory pool");
  // By default every synchronisation would hand the pool's memory back, for the next call to map.
  uint64_t keep = std::numeric_limits<uint64_t>::max();
  cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep);
  return pool_ = pool;
}

void Pool::trim() {
  if (pool_ != nullptr) cudaMemPoolTrimTo(pool_, 0);
}

void Pool::destroy() noexcept {
  if (pool_ != nullptr) cudaMemPoolDestroy(pool_.exchange(nullptr));
}

TemporaryMemory::TemporaryMemory(Queue queue, uint64_t bytes, Waiting waiting)
    : stream_(queue.stream) {
  if (bytes == 0) return;
  pooled_ = queue.pool->is_supported();
  if (!pooled_ && waiting == Waiting::kNever) {
    fail(FASTATTN_ERROR_UNSUPPORTED, "workspace is NULL, but the call needs ", bytes,
         " bytes and this device has no memory pools to take them from: give a workspace");
  }
  const cudaError_t status =
      pooled_ ? cudaMallocFromPoolAsync(&data_, bytes, queue.pool->get(), queue.stream)
              : cudaMalloc(&data_, bytes);
  if (status != cudaSuccess) check(status, concat("allocate ", bytes, " bytes").c_str());
}

TemporaryMemory::~TemporaryMemory() {
  if (data_ == nullptr) return;
  if (pooled_) {
    cudaFreeAsync(data_, stream_);
  } else {
    cudaStreamSynchronize(stream_);
    cudaFree(data_);
  }
}

TemporaryMemory borrow(const Launch& launch, uint64_t bytes) {
  const Queue queue{static_cast<cudaStream_t>(launch.stream), static_cast<Pool*>(launch.pool)};
  try {
    return {queue, bytes, TemporaryMemory::Waiting::kNever};
  } catch (const Error& error) {
    throw Declined(error.what());
  }
}

}  // namespace fastattn::cuda
