#include "core/workspace.h"

#include "core/error.h"

namespace fastattn {

void check_workspace(Workspace given, uint64_t needed) {
  if (given.data == nullptr) {
    if (given.bytes != 0) refuse("workspace is NULL, but workspace_bytes is ", given.bytes);
    return;
  }
  if (reinterpret_cast<uintptr_t>(given.data) % FASTATTN_WORKSPACE_ALIGNMENT != 0) {
    refuse("workspace (", given.data, ") is not aligned to ", FASTATTN_WORKSPACE_ALIGNMENT,
           " bytes");
  }
  if (given.bytes < needed) {
    refuse("workspace_bytes is ", given.bytes, ", but the call needs ", needed);
  }
}

}  // namespace fastattn
