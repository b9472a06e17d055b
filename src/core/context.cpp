#include "core/context.h"

#include "core/process_lock.h"
#include "core/tensor.h"

namespace fastattn {

void* Context::allocate(uint64_t bytes) {
  if (bytes == 0) return nullptr;
  if (bytes > kMaxBytes) fail(FASTATTN_ERROR_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes");
  const std::shared_ptr<void> block = allocate_block(bytes);
  const std::scoped_lock lock(process_lock());
  blocks_.emplace(block.get(), block);
  return block.get();
}

void Context::free(void* data) {
  if (data == nullptr) return;
  // The node outlives the lock, because releasing GPU memory waits for the device.
  const auto node = [&] {
    const std::scoped_lock lock(process_lock());
    return blocks_.extract(data);
  }();
  if (node.empty()) refuse("data (", data, ") is not a live allocation of this context");
}

}  // namespace fastattn
