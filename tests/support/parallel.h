// Spreads the tests' own work over the cores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

// Compiles a hot function, with all that it calls, for wider vectors too. The results are the same.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__)
#define FASTATTN_TEST_VECTORISED [[gnu::flatten, gnu::target_clones("avx2", "default")]]
#else
#define FASTATTN_TEST_VECTORISED
#endif

namespace fastattn::test {

// Calls task(0) to task(count - 1), and passes on an exception. Calls may nest: the caller works
// through its own tasks, and idle threads join in.
void parallel_for(size_t count, const std::function<void(size_t)>& task);

// Calls task(begin, end) on parts of [0, count) that are worth a thread, given each item's
// number of elements.
void parallel_ranges(int64_t count, int64_t item_elements,
                     const std::function<void(int64_t, int64_t)>& task);

}  // namespace fastattn::test
