// The CPU's verdicts on a batch, read once, and the work that follows from them.
#pragma once

#include <vector>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "core/launch.h"
#include "cpu/batch.h"
#include "cpu/parallel.h"
#include "recurrence/problem.h"

namespace fastattn::recurrence {

// A state that gets no input, or a gradient that gets no dy, decays into the denormals, and with d
// above 1/2 rounding keeps it there. x86 is many times slower on those. Workers inherit the mode.
class FlushDenormals {
#ifdef __x86_64__
 public:
  FlushDenormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

struct HeadTask {
  int32_t sequence, head;
  Member member;
};

class Schedule {
 public:
  // Reads only the problem's batch and decays.
  Schedule(const Problem& problem, const Launch& launch);

  // Those that have a state, longest first, each at head 0.
  [[nodiscard]] const std::vector<HeadTask>& sequences() const { return sequences_; }

  // Calls visit(worker, task) for `heads` heads of each of those.
  template <class Worker, class P, class Visit>
  void for_each_head(const P& problem, int heads, const Visit& visit) const {
    [[maybe_unused]] const FlushDenormals flush;
    cpu::parallel_for(
        threads_, std::ssize(sequences_) * heads, [&] { return Worker(problem); },
        [&](Worker& worker, int64_t index) {
          HeadTask task = sequences_[index / heads];
          task.head = static_cast<int32_t>(index % heads);
          visit(worker, task);
        });
  }

  // Writes the rows that no task computes.
  void fill_gaps(const Rows& output, fastattn_dtype dtype, int heads, int size) const {
    cpu::fill_gaps({output, dtype, heads, size, 0}, gaps_, threads_);
  }

  [[nodiscard]] bool faulty() const { return fault_.rule != Rule::kNone; }
  void report_fault() const;

 private:
  int threads_;
  std::vector<HeadTask> sequences_;
  std::vector<cpu::Gap> gaps_;
  Fault fault_{};  // the first
};

}  // namespace fastattn::recurrence
