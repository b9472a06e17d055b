// Temporary device memory, in stream order.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "core/launch.h"
#include "cuda/runtime/runtime.h"

namespace fastattn::cuda {

// CUDA's pool is created on first need, since some devices have none. A member's caller makes the
// device current.
class Pool {
 public:
  explicit Pool(int ordinal) : ordinal_(ordinal) {}

  [[nodiscard]] bool is_supported() const;
  cudaMemPool_t get();
  // Hands unused memory back to the device.
  void trim();
  void destroy() noexcept;

 private:
  int ordinal_;
  std::mutex creating_;
  std::atomic<cudaMemPool_t> pool_ = nullptr;
};

// A stream and the pool that its temporary memory comes from.
struct Queue {
  cudaStream_t stream;
  Pool* pool;
};

// Device memory for the work that is queued during this object's life.
class TemporaryMemory {
 public:
  // Where the device has no pools, memory can be had only by waiting for the stream at the end.
  enum class Waiting : uint8_t { kNever, kAllowed };

  TemporaryMemory(Queue queue, uint64_t bytes, Waiting waiting);
  TemporaryMemory(const TemporaryMemory&) = delete;
  TemporaryMemory& operator=(const TemporaryMemory&) = delete;
  ~TemporaryMemory();
  [[nodiscard]] void* data() const { return data_; }

 private:
  cudaStream_t stream_;
  void* data_ = nullptr;
  bool pooled_ = true;
};

// For a launcher that has queued nothing yet: memory beyond its workspace. Where the device has no
// pools or too little memory, this throws Declined.
TemporaryMemory borrow(const Launch& launch, uint64_t bytes);

}  // namespace fastattn::cuda
