// How a context is made on each kind of device. src/cpu and src/cuda define these.
#pragma once

#include <memory>

#include "core/context.h"

namespace fastattn::cpu {

// With 0 threads, one for each core that the process may use.
std::shared_ptr<Context> create_context(int threads);

}  // namespace fastattn::cpu

namespace fastattn::cuda {

#if FASTATTN_HAS_CUDA

int device_count();
// Whether the device exists and is recent enough.
bool is_usable(int ordinal);
std::shared_ptr<Context> create_context(int ordinal, fastattn_backend max_backend);

#else

inline int device_count() { return 0; }
inline bool is_usable(int /*ordinal*/) { return false; }
inline std::shared_ptr<Context> create_context(int /*ordinal*/, fastattn_backend /*max_backend*/) {
  fail(FASTATTN_ERROR_NO_DEVICE, "this library was built without CUDA");
}

#endif

}  // namespace fastattn::cuda
