// Loops over the process's one pool of worker threads. Any number of threads may use it at once,
// and so may a forked child.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>

namespace fastattn::cpu {

// Calls `work` on this thread, and on up to threads - 1 workers that are free before that call
// returns. Waits for all of them, then rethrows the first exception.
void run_together(int threads, const std::function<void()>& work);

// Calls body(state, index) for each index below `count`, started in rising order. Each thread that
// takes part has one state from make_state(). After an exception no further index starts.
template <class MakeState, class Body>
void parallel_for(int threads, int64_t count, const MakeState& make_state, const Body& body) {
  if (count <= 0) return;
  std::atomic<int64_t> next = 0;
  run_together(static_cast<int>(std::min<int64_t>(threads, count)), [&] {
    int64_t index = next++;
    if (index >= count) return;
    try {
      auto state = make_state();
      for (; index < count; index = next++) body(state, index);
    } catch (...) {
      next = count;
      throw;
    }
  });
}

template <class Body>
void parallel_for(int threads, int64_t count, const Body& body) {
  parallel_for(threads, count, [] { return 0; }, [&](int, int64_t index) { body(index); });
}

}  // namespace fastattn::cpu
