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

void Stream::begin_capture() {
  if (capturing_.exchange(true)) refuse("stream is capturing already");
  try {
    start_graph();
  } catch (...) {
    capturing_ = false;
    throw;
  }
}

std::shared_ptr<Graph> Stream::end_capture() {
  std::vector<CapturedCall> calls;
  {
    const std::scoped_lock lock(process_lock());
    if (!capturing_.exchange(false)) {
      refuse("stream is not capturing: call fastattn_stream_begin_capture first");
    }
    calls.swap(calls_);
  }
  return finish_graph(std::move(calls));
}

void Stream::refuse_if_capturing() const {
  if (capturing_) {
    fail(FASTATTN_ERROR_UNSUPPORTED,
         "stream is capturing, but this call cannot be part of a graph: end the capture first");
  }
}

void Stream::capture(const CapturedCall& call) {
  {
    const std::scoped_lock lock(process_lock());
    if (capturing_) {
      calls_.push_back(call);
      if (device().kind == FASTATTN_DEVICE_CPU) return;
    }
  }
  call.run(*this);  // a capturing GPU stream only records what this launches
}

}  // namespace fastattn
