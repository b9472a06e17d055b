#pragma once

#include <mutex>

namespace fastattn {

// Guards the library's small tables, and is held only for a look-up or an insertion. It is taken
// around fork(), so a child never inherits it locked.
std::mutex& process_lock();

}  // namespace fastattn
