// One context and stream for each backend, shared by the whole process.
#pragma once

#include <fastattn/core.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace fastattn::test {

// Throws the library's message, which ends the test, unless the status is success.
void require(fastattn_status status);

// An environment variable's value as a number.
int64_t setting(const char* name, int64_t fallback = 0);

// "cpu", "general", "sm80" or "sm90".
const char* backend_name(fastattn_backend backend);

// Owners that destroy a handle.
using OwnedContext = std::unique_ptr<fastattn_context_opaque, decltype(&fastattn_context_destroy)>;
using OwnedStream = std::unique_ptr<fastattn_stream_opaque, decltype(&fastattn_stream_destroy)>;
using OwnedPlan = std::unique_ptr<fastattn_plan_opaque, decltype(&fastattn_plan_destroy)>;

// Destroys a handle and returns its stale value.
template <class Owned>
auto stale(Owned owner) {
  auto* handle = owner.release();
  require(owner.get_deleter()(handle));
  return handle;
}

OwnedContext create_context(fastattn_backend backend, int cpu_threads = 0);
OwnedStream create_stream(fastattn_context context);
OwnedStream wrap_stream(fastattn_context context, void* native);
void* native_stream(fastattn_stream stream);
// Waits through another handle, which leaves this one's fault pending.
void wait_without_checking(fastattn_context context, fastattn_stream stream);

class Device {
 public:
  // Null if this machine does not run the backend.
  static Device* find(fastattn_backend backend);
  static Device& cpu() { return *find(FASTATTN_BACKEND_CPU); }

  // For sanitizers: every buffer is an allocation of its own, with no slack around it.
  static bool exact_allocations();

  [[nodiscard]] fastattn_backend backend() const { return backend_; }
  [[nodiscard]] bool is_gpu() const { return backend_ != FASTATTN_BACKEND_CPU; }
  [[nodiscard]] fastattn_device_kind kind() const {
    return is_gpu() ? FASTATTN_DEVICE_CUDA : FASTATTN_DEVICE_CPU;
  }
  [[nodiscard]] fastattn_context context() const { return context_; }
  [[nodiscard]] fastattn_stream stream() const { return stream_.get(); }

  // The same context with a stream of its own, for one of several threads. Lane 0 is this one.
  Device& lane(size_t index);

  // GPU blocks are reused, because allocating and freeing take longer than most kernels.
  std::shared_ptr<uint8_t> allocate(int64_t bytes);
  // A block that is freed as soon as it is released.
  [[nodiscard]] std::shared_ptr<uint8_t> allocate_once(uint64_t bytes) const;
  // Both finish before they return.
  void upload(void* destination, const void* source, int64_t bytes) const;
  void download(void* destination, const void* source, int64_t bytes) const;

 private:
  Device(fastattn_backend backend, fastattn_context context, Device* parent = nullptr);

  fastattn_backend backend_;
  fastattn_context context_;
  Device* parent_;  // a lane takes its memory from there
  OwnedStream stream_;
  OwnedStream transfers_;  // the same queue, by a handle that never takes a test's pending fault
  std::mutex mutex_;
  std::multimap<uint64_t, void*> spare_blocks_;
  std::map<size_t, std::unique_ptr<Device>> lanes_;
};

}  // namespace fastattn::test
