// Inside the library a failure is an exception; `guarded` turns it into a status at the C ABI.
#pragma once

#include <fastattn/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace fastattn {

class Error : public std::runtime_error {
 public:
  Error(fastattn_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  [[nodiscard]] fastattn_status status() const { return status_; }

 private:
  fastattn_status status_;
};

// The parts of a message, the same in any locale. This header takes no stream for them, since nvcc
// would read <sstream> three times for every file of kernels.
void append_text(std::string& text, std::string_view part);
void append_text(std::string& text, const char* part);
void append_text(std::string& text, char part);
void append_text(std::string& text, double number);
void append_text(std::string& text, const void* address);

template <class Integer>
  requires std::is_integral_v<Integer> || std::is_enum_v<Integer>
void append_text(std::string& text, Integer number) {
  text += std::to_string(+number);
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append_text(text, parts), ...);
  return text;
}

// A message names the argument, its value and the rule; `guarded` puts the operation in front.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fastattn_status status, const Parts&... parts) {
  throw Error(status, concat(parts...));
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(FASTATTN_ERROR_INVALID_ARGUMENT, parts...);
}

// The target of a pointer argument that must not be NULL.
template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(name, " is NULL");
  return *pointer;
}

// Stores the exception being handled as this thread's last error.
fastattn_status record_current_exception(const char* operation) noexcept;

template <class Body>
fastattn_status guarded(const char* operation, const Body& body) noexcept {
  try {
    body();
    return FASTATTN_SUCCESS;
  } catch (...) {
    return record_current_exception(operation);
  }
}

// From a launcher that has queued nothing yet, and finds that the driver does not allow its kernel.
// The call goes to the next kernel of the table.
class Declined : public Error {
 public:
  explicit Declined(const std::string& reason) : Error(FASTATTN_ERROR_CUDA, reason) {}
};

}  // namespace fastattn
