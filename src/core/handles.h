// A handle is a number that is never reused, looked up in a table of live objects. So a stale or
// foreign handle is an error rather than a crash, and destroying one never frees what a call on
// another thread is using.
#pragma once

#include <memory>

#include "core/error.h"

namespace fastattn {

class Object : public std::enable_shared_from_this<Object> {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  // For messages: "a context", "an attention plan". Each subclass also has it as kDescription.
  [[nodiscard]] virtual const char* description() const = 0;
};

void* register_object(std::shared_ptr<Object> object);
std::shared_ptr<Object> find_object(const void* handle, const char* argument);
void unregister_object(const void* handle);

template <class Handle>
void publish(std::shared_ptr<Object> object, Handle& handle) {
  handle = static_cast<Handle>(register_object(std::move(object)));
}

template <class T>
std::shared_ptr<T> resolve(const void* handle, const char* argument) {
  const std::shared_ptr<Object> object = find_object(handle, argument);
  std::shared_ptr<T> result = std::dynamic_pointer_cast<T>(object);
  if (!result) {
    fail(FASTATTN_ERROR_INVALID_HANDLE, argument, " is the handle of ", object->description(),
         ", not of ", T::kDescription);
  }
  return result;
}

template <class T>
void destroy(const void* handle, const char* argument) {
  if (handle == nullptr) return;
  // Holding the object keeps its destructor out of the table's lock.
  const std::shared_ptr<T> object = resolve<T>(handle, argument);
  unregister_object(handle);
}

}  // namespace fastattn
