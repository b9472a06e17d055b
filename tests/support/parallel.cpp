#include "support/parallel.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "support/device.h"

namespace fastattn::test {
namespace {

const pid_t kParent = getpid();

struct Job {
  const std::function<void(size_t)>& task;
  size_t count, started = 0, ended = 0;
  std::exception_ptr error;
  std::condition_variable done;
};

// Threads that last as long as the process, because starting one costs more than most tasks.
class Pool {
 public:
  Pool() {
    const int64_t threads =
        setting("FASTATTN_TEST_THREADS", std::min(std::thread::hardware_concurrency(), 16U));
    for (int64_t i = 1; i < threads; ++i) std::thread([this] { serve(); }).detach();
  }

  void run(Job& job) {
    std::unique_lock lock(mutex_);
    open_.push_back(&job);
    for (size_t i = 1; i < std::min<size_t>(job.count, 16); ++i) wake_.notify_one();
    while (job.started < job.count) step(job, lock);
    job.done.wait(lock, [&] { return job.ended == job.count; });
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      wake_.wait(lock, [&] { return !open_.empty(); });
      step(*open_.front(), lock);
    }
  }

  void step(Job& job, std::unique_lock<std::mutex>& lock) {
    const size_t index = job.started++;
    if (job.started == job.count) std::erase(open_, &job);
    lock.unlock();
    std::exception_ptr error;
    try {
      job.task(index);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (error) job.error = std::move(error);
    if (++job.ended == job.count) job.done.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Job*> open_;  // those with tasks yet to start
};

}  // namespace

void parallel_for(size_t count, const std::function<void(size_t)>& task) {
  // A forked child has none of the pool's threads.
  if (count <= 1 || getpid() != kParent) {
    for (size_t i = 0; i < count; ++i) task(i);
    return;
  }
  static Pool& pool = *new Pool;
  Job job{task, count};
  pool.run(job);
  if (job.error) std::rethrow_exception(job.error);
}

void parallel_ranges(int64_t count, int64_t item_elements,
                     const std::function<void(int64_t, int64_t)>& task) {
  constexpr int64_t kPartElements = 1 << 17;
  const int64_t parts = std::min({count, 1 + count * item_elements / kPartElements, int64_t{32}});
  parallel_for(parts,
               [&](int64_t part) { task(count * part / parts, count * (part + 1) / parts); });
}

}  // namespace fastattn::test
