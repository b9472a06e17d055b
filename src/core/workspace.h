// Scratch memory for one call.
#pragma once

#include <fastattn/core.h>

#include <cstdint>

#include "core/portable.h"

namespace fastattn {

struct Workspace {
  void* data = nullptr;
  uint64_t bytes = 0;
};

// Refuses a caller's optional buffer, with fields `name` and `name`_bytes, that is misaligned or
// smaller than `needed`.
void check_buffer(const char* name, Workspace given, uint64_t needed);

// Cuts a workspace into aligned arrays. With a null base it only measures, so one function can
// both size a kernel's workspace and lay it out.
class WorkspaceCutter {
 public:
  explicit WorkspaceCutter(void* base) : base_(static_cast<char*>(base)) {}

  template <class T>
  T* take(int64_t count) {
    T* result = base_ != nullptr ? reinterpret_cast<T*>(base_ + bytes_) : nullptr;
    bytes_ += round_up<uint64_t>(count * sizeof(T), FASTATTN_WORKSPACE_ALIGNMENT);
    return result;
  }
  [[nodiscard]] uint64_t bytes() const { return bytes_; }

 private:
  char* base_;
  uint64_t bytes_ = 0;
};

}  // namespace fastattn
