#include "library.h"

#include <dlfcn.h>

#include <atomic>
#include <map>
#include <mutex>
#include <tuple>
#include <vector>

namespace fastattn::xla {
namespace {

std::atomic<void*> loaded;
std::atomic<int32_t> cpu_threads;

template <class Function>
Function find(const std::string& symbol) {
  void* const address = dlsym(loaded, symbol.c_str());
  if (address == nullptr) throw Failure(FASTATTN_ERROR_UNSUPPORTED, "libfastattn has no " + symbol);
  return reinterpret_cast<Function>(address);
}

#define FASTATTN_FIND(function) find<decltype(&(function))>(#function)

template <class Key, class Value>
class Cache {
 public:
  template <class Make>
  Value get(const Key& key, const Make& make) {
    const std::scoped_lock lock(mutex_);
    const auto known = entries_.find(key);
    return known != entries_.end() ? known->second : entries_.emplace(key, make()).first->second;
  }

  std::map<Key, Value> entries() {
    const std::scoped_lock lock(mutex_);
    return entries_;
  }

 private:
  std::mutex mutex_;
  std::map<Key, Value> entries_;
};

struct Caches {
  Cache<std::string, Operation> operations;
  Cache<Device, fastattn_context> contexts;
  Cache<std::tuple<Device, void*>, fastattn_stream> streams;
  Cache<std::tuple<Device, std::string, std::vector<int64_t>>, fastattn_plan> plans;
};

// Never destroyed, because XLA's threads may still be running as the process exits.
Caches& caches() {
  static auto* const all = new Caches;
  return *all;
}

fastattn_context context_for(const Device& device) {
  return caches().contexts.get(device, [&] {
    fastattn_context_desc desc{};
    desc.struct_size = sizeof desc;
    desc.device_kind = device.kind;
    desc.device_ordinal = device.ordinal;
    (device.kind == FASTATTN_DEVICE_CPU ? desc.cpu_threads : desc.max_backend) = device.setting;
    fastattn_context context = nullptr;
    check(FASTATTN_FIND(fastattn_context_create)(&desc, &context));
    return context;
  });
}

// Freeing waits for the whole device, and so touches no stream that XLA may have destroyed.
void wait_for(fastattn_context context) {
  void* memory = nullptr;
  check(FASTATTN_FIND(fastattn_allocate)(context, 1, &memory));
  check(FASTATTN_FIND(fastattn_free)(context, memory));
}

void synchronize() {
  for (const auto& [device, context] : caches().contexts.entries()) {
    if (device.kind == FASTATTN_DEVICE_CUDA) wait_for(context);
  }
  for (const auto& [key, stream] : caches().streams.entries()) {
    check(FASTATTN_FIND(fastattn_stream_check)(stream));
  }
}

}  // namespace

void check(fastattn_status status) {
  if (status != FASTATTN_SUCCESS) throw Failure(status, FASTATTN_FIND(fastattn_last_error)());
}

Device cpu_device() { return {FASTATTN_DEVICE_CPU, 0, cpu_threads}; }

Operation operation_named(std::string_view name) {
  const std::string symbol(name);
  return caches().operations.get(symbol, [&] {
    return Operation{find<decltype(Operation::run)>(symbol),
                     find<decltype(Operation::workspace_size)>(symbol + "_workspace_size")};
  });
}

fastattn_stream stream_for(const Device& device, void* native) {
  return caches().streams.get({device, native}, [&] {
    fastattn_stream stream = nullptr;
    check(FASTATTN_FIND(fastattn_stream_wrap)(context_for(device), native, &stream));
    return stream;
  });
}

fastattn_plan plan_for(const Device& device, std::string_view family,
                       std::span<const int64_t> desc) {
  using Create = fastattn_status (*)(fastattn_context, const void*, fastattn_plan*);
  const std::string name(family);
  return caches().plans.get({device, name, {desc.begin(), desc.end()}}, [&] {
    const auto create = find<Create>("fastattn_" + name + "_plan_create");
    fastattn_plan plan = nullptr;
    check(create(context_for(device), desc.data(), &plan));
    return plan;
  });
}

void copy_bytes(const Device& device, fastattn_stream stream, void* to, void* from, int64_t bytes) {
  static const auto copy = FASTATTN_FIND(fastattn_copy);
  const auto describe = [&](void* data) {
    return fastattn_tensor{data, FASTATTN_DTYPE_UINT8, device.kind, device.ordinal, 1, 0, {bytes},
                           {1}};
  };
  const fastattn_tensor destination = describe(to), source = describe(from);
  check(copy(stream, &destination, &source));
}

}  // namespace fastattn::xla

void fastattn_xla_attach(void* library) { fastattn::xla::loaded = library; }

void fastattn_xla_set_threads(int32_t count) { fastattn::xla::cpu_threads = count; }

fastattn_status fastattn_xla_synchronize(void) {
  try {
    fastattn::xla::synchronize();
    return FASTATTN_SUCCESS;
  } catch (const fastattn::xla::Failure& failure) {
    return failure.status;
  } catch (const std::exception&) {
    return FASTATTN_ERROR_OUT_OF_MEMORY;
  }
}
