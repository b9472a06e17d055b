// The copy of libfastattn that Python has loaded, and the handles that XLA's calls need of it.
#pragma once

#include <fastattn/core.h>

#include <compare>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace fastattn::xla {

struct Failure : std::runtime_error {
  fastattn_status status;

  Failure(fastattn_status code, const std::string& message)
      : std::runtime_error(message), status(code) {}
};

// Throws the failure of the C call that this thread has just made.
void check(fastattn_status status);

// What tells contexts apart.
struct Device {
  fastattn_device_kind kind;
  int32_t ordinal;
  int32_t setting;  // a GPU's cap on the backend, or the CPU's threads

  auto operator<=>(const Device&) const = default;
};

// With as many threads as Python now allows.
Device cpu_device();

struct Operation {
  fastattn_status (*run)(fastattn_plan, fastattn_stream, const void* args);
  fastattn_status (*workspace_size)(fastattn_plan, const void* args, uint64_t* bytes);
};

// These are made on first use and never destroyed, since a stream holds its pending fault.
Operation operation_named(std::string_view name);
fastattn_stream stream_for(const Device& device, void* native);
fastattn_plan plan_for(const Device& device, std::string_view family,
                       std::span<const int64_t> desc);

void copy_bytes(const Device& device, fastattn_stream stream, void* to, void* from, int64_t bytes);

}  // namespace fastattn::xla

extern "C" {

// Takes dlopen's handle of libfastattn, before any other call.
FASTATTN_API void fastattn_xla_attach(void* library);
FASTATTN_API void fastattn_xla_set_threads(int32_t count);
// Waits for each GPU that a call has used. A fault's message is fastattn_last_error's.
FASTATTN_API fastattn_status fastattn_xla_synchronize(void);
}
