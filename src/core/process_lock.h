#pragma once

#include <pthread.h>

#include <mutex>

namespace fastattn {

// Guards the library's small tables, and is held only for a look-up or an insertion. It is taken
// around fork(), so a child never inherits it locked.
inline std::mutex& process_lock() {
  static std::mutex lock;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); }, [] { lock.unlock(); });
  return lock;
}

}  // namespace fastattn
