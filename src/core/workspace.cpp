#include "core/workspace.h"

#include "core/error.h"

namespace fastattn {

void check_buffer(const char* name, Workspace given, uint64_t needed) {
  if (given.data == nullptr) {
    if (given.bytes != 0) refuse(name, " is NULL, but ", name, "_bytes is ", given.bytes);
    return;
  }
  if (reinterpret_cast<uintptr_t>(given.data) % FASTATTN_WORKSPACE_ALIGNMENT != 0) {
    refuse(name, " (", given.data, ") is not aligned to ", FASTATTN_WORKSPACE_ALIGNMENT, " bytes");
  }
  if (given.bytes < needed) {
    refuse(name, "_bytes is ", given.bytes, ", but the call needs ", needed);
  }
}

}  // namespace fastattn
