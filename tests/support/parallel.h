// Spreads the tests' own work over the cores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace fastattn::test {

// Calls task(0) to task(count - 1), and passes on an exception. Calls may nest: the caller works
// through its own tasks, and idle threads join in.
void parallel_for(size_t count, const std::function<void(size_t)>& task);

// Calls task(begin, end) on parts of [0, count) that are worth a thread, given each item's
// number of elements.
void parallel_ranges(int64_t count, int64_t item_elements,
                     const std::function<void(int64_t, int64_t)>& task);

}  // namespace fastattn::test
