#include "cpu/parallel.h"

#include <pthread.h>

#include <cfenv>
#include <condition_variable>
#include <csignal>
#include <cstddef>
#include <exception>
#include <mutex>
#include <new>

namespace fastattn::cpu {
namespace {

// One call of run_together, on its caller's stack. The pool's mutex guards what changes.
struct Job {
  const std::function<void()>& work;
  int vacancies;  // workers that may still join
  int running = 0;
  std::fenv_t environment{};  // the caller's, so that it does not matter which thread computes
  std::exception_ptr error = nullptr;
  std::condition_variable finished{};
  Job* next = nullptr;
};

std::exception_ptr attempt(const Job& job) noexcept {
  try {
    job.work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

// A caller does its own job too and waits only for workers that joined it, so a busy pool, or one
// that could start no thread, delays nobody.
class Pool {
 public:
  void run(Job& job) {
    const int helpers = job.vacancies;
    std::unique_lock lock(mutex_);
    while (workers_ < helpers && start_worker()) ++workers_;
    *link_to(nullptr) = &job;
    lock.unlock();
    for (int i = 0; i < helpers; ++i) posted_.notify_one();

    const std::exception_ptr error = attempt(job);

    lock.lock();
    *link_to(&job) = job.next;
    job.finished.wait(lock, [&] { return job.running == 0; });
    if (error || job.error) std::rethrow_exception(job.error ? job.error : error);
  }

 private:
  Job** link_to(const Job* job) {
    Job** link = &jobs_;
    while (*link != job) link = &(*link)->next;
    return link;
  }

  [[nodiscard]] Job* open_job() const {
    Job* job = jobs_;
    while (job != nullptr && job->vacancies == 0) job = job->next;
    return job;
  }

  // A worker blocks the signals that are sent to the process: those are the application's.
  bool start_worker() {
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    const auto entry = [](void* pool) -> void* { static_cast<Pool*>(pool)->serve(); };
    pthread_t thread{};
    const bool started = pthread_create(&thread, nullptr, entry, this) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (started) pthread_detach(thread);
    return started;
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      posted_.wait(lock, [&] { return open_job() != nullptr; });
      Job& job = *open_job();
      --job.vacancies;
      ++job.running;
      lock.unlock();
      std::fesetenv(&job.environment);
      std::exception_ptr error = attempt(job);
      lock.lock();
      if (!job.error) job.error.swap(error);
      if (--job.running == 0) job.finished.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  Job* jobs_ = nullptr;  // oldest first
  int workers_ = 0;
};

// Never destroyed, since workers wait on it until the process ends. A forked child has none of
// them, and may have copied the mutex locked, so it builds an empty pool in the same place.
Pool& create_pool() noexcept {
  alignas(Pool) static std::byte storage[sizeof(Pool)];
  pthread_atfork(nullptr, nullptr, [] { new (storage) Pool; });
  return *new (storage) Pool;
}

Pool& pool = create_pool();

}  // namespace

void run_together(int threads, const std::function<void()>& work) {
  if (threads <= 1) {
    work();
    return;
  }
  Job job{.work = work, .vacancies = threads - 1};
  std::fegetenv(&job.environment);
  pool.run(job);
}

}  // namespace fastattn::cpu
