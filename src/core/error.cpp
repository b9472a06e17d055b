#include "core/error.h"

#include <array>
#include <cstdio>
#include <new>

namespace fastattn {
namespace {

// A fixed buffer, so that running out of memory can be reported too.
thread_local std::array<char, 1024> last_error{};

fastattn_status record(fastattn_status status, const char* operation, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s: %s", operation, message);
  return status;
}

}  // namespace

fastattn_status record_current_exception(const char* operation) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(error.status(), operation, error.what());
  } catch (const std::bad_alloc&) {
    return record(FASTATTN_ERROR_OUT_OF_MEMORY, operation, "out of host memory");
  } catch (const std::exception& error) {
    return record(FASTATTN_ERROR_INTERNAL, operation, error.what());
  } catch (...) {
    return record(FASTATTN_ERROR_INTERNAL, operation, "unknown exception");
  }
}

}  // namespace fastattn

const char* fastattn_last_error(void) { return fastattn::last_error.data(); }

const char* fastattn_status_name(fastattn_status status) {
  switch (status) {
    case FASTATTN_SUCCESS:
      return "FASTATTN_SUCCESS";
    case FASTATTN_ERROR_INVALID_HANDLE:
      return "FASTATTN_ERROR_INVALID_HANDLE";
    case FASTATTN_ERROR_INVALID_ARGUMENT:
      return "FASTATTN_ERROR_INVALID_ARGUMENT";
    case FASTATTN_ERROR_UNSUPPORTED:
      return "FASTATTN_ERROR_UNSUPPORTED";
    case FASTATTN_ERROR_BAD_DATA:
      return "FASTATTN_ERROR_BAD_DATA";
    case FASTATTN_ERROR_OUT_OF_MEMORY:
      return "FASTATTN_ERROR_OUT_OF_MEMORY";
    case FASTATTN_ERROR_NO_DEVICE:
      return "FASTATTN_ERROR_NO_DEVICE";
    case FASTATTN_ERROR_CUDA:
      return "FASTATTN_ERROR_CUDA";
    case FASTATTN_ERROR_INTERNAL:
      return "FASTATTN_ERROR_INTERNAL";
    default:
      return "unknown status";
  }
}
