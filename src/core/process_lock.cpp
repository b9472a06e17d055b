#include "core/process_lock.h"

#include <pthread.h>

namespace fastattn {
namespace {

constinit std::mutex mutex;

// At load time: on first use, a fork by another thread could copy the static's guard locked.
[[maybe_unused]] const int kRegistered =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

std::mutex& process_lock() { return mutex; }

}  // namespace fastattn
