#include "support/device.h"

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "support/numbers.h"

namespace fastattn::test {
namespace {

fastattn_tensor bytes_at(const void* data, int64_t bytes, fastattn_device_kind kind) {
  return {const_cast<void*>(data), FASTATTN_DTYPE_UINT8, kind, 0, 1, 0, {bytes}, {1}};
}

void copy_and_wait(fastattn_stream stream, const fastattn_tensor& destination,
                   const fastattn_tensor& source) {
  require(fastattn_copy(stream, &destination, &source));
  require(fastattn_stream_synchronize(stream));
}

bool is_present(fastattn_backend backend) {
  if (backend == FASTATTN_BACKEND_CPU) return true;
  // The default context is on the GPU if one is usable, and has its highest backend.
  static const OwnedContext& best = *new OwnedContext(create_context(FASTATTN_BACKEND_DEFAULT));
  fastattn_backend highest = FASTATTN_BACKEND_CPU;
  require(fastattn_context_backend(best.get(), &highest));
  return backend <= highest;
}

}  // namespace

void require(fastattn_status status) {
  if (status == FASTATTN_SUCCESS) return;
  throw std::runtime_error(text(fastattn_status_name(status), ": ", fastattn_last_error()));
}

int64_t setting(const char* name, int64_t fallback) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets one
  return value != nullptr && *value != '\0' ? std::strtoll(value, nullptr, 10) : fallback;
}

const char* backend_name(fastattn_backend backend) {
  constexpr std::array kNames{"default", "cpu", "general", "sm80", "sm90"};
  return kNames.at(backend);
}

OwnedContext create_context(fastattn_backend backend, int cpu_threads) {
  const fastattn_context_desc desc{
      .struct_size = sizeof desc, .max_backend = backend, .cpu_threads = cpu_threads};
  fastattn_context context = nullptr;
  require(fastattn_context_create(&desc, &context));
  return {context, fastattn_context_destroy};
}

OwnedStream create_stream(fastattn_context context) {
  fastattn_stream stream = nullptr;
  require(fastattn_stream_create(context, &stream));
  return {stream, fastattn_stream_destroy};
}

OwnedStream wrap_stream(fastattn_context context, void* native) {
  fastattn_stream stream = nullptr;
  require(fastattn_stream_wrap(context, native, &stream));
  return {stream, fastattn_stream_destroy};
}

void* native_stream(fastattn_stream stream) {
  void* native = nullptr;
  require(fastattn_stream_native(stream, &native));
  return native;
}

void wait_without_checking(fastattn_context context, fastattn_stream stream) {
  require(fastattn_stream_synchronize(wrap_stream(context, native_stream(stream)).get()));
}

Device::Device(fastattn_backend backend, fastattn_context context, Device* parent)
    : backend_(backend),
      context_(context),
      parent_(parent),
      stream_(create_stream(context_)),
      transfers_(wrap_stream(context_, native_stream(stream_.get()))) {}

Device* Device::find(fastattn_backend backend) {
  // Never destroyed: at exit the CUDA runtime may have gone first.
  static std::array<Device*, FASTATTN_BACKEND_SM90 + 1> devices{};
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  Device*& device = devices.at(backend);
  if (device == nullptr && is_present(backend))
    device = new Device(backend, create_context(backend).release());
  return device;
}

Device& Device::lane(size_t index) {
  if (index == 0) return *this;
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Device>& lane = lanes_[index];
  if (!lane) lane.reset(new Device(backend_, context_, this));
  return *lane;
}

bool Device::exact_allocations() {
  static const bool exact = setting("FASTATTN_TEST_EXACT_ALLOCATIONS") != 0;
  return exact;
}

std::shared_ptr<uint8_t> Device::allocate(int64_t bytes) {
  if (parent_ != nullptr) return parent_->allocate(bytes);
  if (!is_gpu() || exact_allocations()) return allocate_once(bytes);
  void* data = nullptr;
  const uint64_t size = std::bit_ceil<uint64_t>(bytes);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto spare = spare_blocks_.extract(size)) data = spare.mapped();
  }
  if (data == nullptr) require(fastattn_allocate(context(), size, &data));
  return {static_cast<uint8_t*>(data), [this, size](void* block) {
            const std::scoped_lock lock(mutex_);
            spare_blocks_.emplace(size, block);
          }};
}

std::shared_ptr<uint8_t> Device::allocate_once(uint64_t bytes) const {
  void* data = nullptr;
  require(fastattn_allocate(context(), bytes, &data));
  return {static_cast<uint8_t*>(data), [this](void* block) { fastattn_free(context(), block); }};
}

void Device::upload(void* destination, const void* source, int64_t bytes) const {
  if (is_gpu()) {
    copy_and_wait(transfers_.get(), bytes_at(destination, bytes, FASTATTN_DEVICE_CUDA),
                  bytes_at(source, bytes, FASTATTN_DEVICE_CPU));
  } else if (bytes > 0) {
    std::memcpy(destination, source, bytes);
  }
}

void Device::download(void* destination, const void* source, int64_t bytes) const {
  if (is_gpu()) {
    copy_and_wait(transfers_.get(), bytes_at(destination, bytes, FASTATTN_DEVICE_CPU),
                  bytes_at(source, bytes, FASTATTN_DEVICE_CUDA));
  } else if (bytes > 0) {
    std::memcpy(destination, source, bytes);
  }
}

}  // namespace fastattn::test
