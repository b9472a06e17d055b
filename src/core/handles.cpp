#include "core/handles.h"

#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "core/process_lock.h"

namespace fastattn {
namespace {

struct Table {
  std::unordered_map<uintptr_t, std::shared_ptr<Object>> objects;
  uintptr_t next = uintptr_t{0x7A} << 40;  // far from small integers
};

// Never destroyed: handles stay valid in the caller's own static destructors.
Table& table() {
  static auto* const instance = new Table;
  return *instance;
}

}  // namespace

void* register_object(std::shared_ptr<Object> object) {
  const std::scoped_lock lock(process_lock());
  const uintptr_t handle = table().next += 16;
  table().objects.emplace(handle, std::move(object));
  return reinterpret_cast<void*>(handle);  // NOLINT(performance-no-int-to-ptr): never followed
}

std::shared_ptr<Object> find_object(const void* handle, const char* argument) {
  if (handle == nullptr) fail(FASTATTN_ERROR_INVALID_HANDLE, argument, " is NULL");
  {
    const std::scoped_lock lock(process_lock());
    const auto found = table().objects.find(reinterpret_cast<uintptr_t>(handle));
    if (found != table().objects.end()) return found->second;
  }
  fail(FASTATTN_ERROR_INVALID_HANDLE, argument, " (", handle,
       ") is not a live handle: it was destroyed or never created");
}

void unregister_object(const void* handle) {
  const std::scoped_lock lock(process_lock());
  table().objects.erase(reinterpret_cast<uintptr_t>(handle));
}

}  // namespace fastattn
