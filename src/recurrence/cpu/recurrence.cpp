// WKV-6 and WKV-7 on the CPU. A task is one head of one sequence.
#include <algorithm>
#include <functional>
#include <vector>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "core/error.h"
#include "cpu/batch.h"
#include "cpu/parallel.h"
#include "recurrence/cpu/head.h"
#include "recurrence/cpu/members.h"
#include "recurrence/kernels.h"

namespace fastattn::recurrence {
namespace {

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

// The verdicts on a batch, read once, and the work that follows from them.
class Schedule {
 public:
  Schedule(const Problem& problem, const Launch& launch)
      : problem_(problem), threads_(launch.parallelism) {
    const SequenceAxis& axis = problem.batch.axis;
    const std::vector<Member> members = find_members(problem, threads_);
    int32_t covered = 0;
    for (int32_t index = 0; index < problem.batch.count; ++index) {
      const Member& member = members[index];
      if (!faulty()) fault_ = member.fault;
      if (member.state_row >= 0) sequences_.push_back({index, 0, member});
      if (axis.ragged) add_gap({0, covered, member.start - covered, false});
      add_gap({index, member.start + member.length, member.rows - member.length, member.faulty()});
      covered = member.start + member.rows;
    }
    if (axis.ragged) add_gap({0, covered, axis.extent - covered, false});
    // Threads finish together when the short tasks come last.
    std::ranges::sort(sequences_, std::greater{},
                      [](const HeadTask& task) { return task.member.length; });
  }

  // Calls visit(worker, task) for each head of each sequence that has a state.
  template <class Worker, class P, class Visit>
  void for_each_head(const P& problem, const Visit& visit) const {
    if (problem.size == 0) return;
    [[maybe_unused]] const FlushDenormals flush;
    cpu::parallel_for(
        threads_, std::ssize(sequences_) * problem.heads, [&] { return Worker(problem); },
        [&](Worker& worker, int64_t index) {
          HeadTask task = sequences_[index / problem.heads];
          task.head = static_cast<int32_t>(index % problem.heads);
          visit(worker, task);
        });
  }

  void fill_gaps(const Rows& output, fastattn_dtype dtype) const {
    cpu::fill_gaps({output, dtype, problem_.heads, problem_.size, 0}, gaps_, threads_);
  }

  [[nodiscard]] bool faulty() const { return fault_.rule != Rule::kNone; }

  void report_fault() const {
    if (faulty()) fail(FASTATTN_ERROR_BAD_DATA, describe(fault_));
  }

 private:
  void add_gap(const cpu::Gap& gap) {
    if (gap.rows > 0) gaps_.push_back(gap);
  }

  const Problem& problem_;
  int threads_;
  std::vector<HeadTask> sequences_;  // each at head 0
  std::vector<cpu::Gap> gaps_;
  Fault fault_{};  // the first
};

// Adds up `parts`, which is [B, H, N], in the batch's order, whichever threads computed them.
void store_batch_sum(const StridedMatrix& output, const Problem& problem,
                     const std::vector<BatchSums>& parts, double BatchSums::* field, bool faulty) {
  if (output.data == nullptr) return;
  const Scratch row(1, problem.size);
  for (int64_t head = 0; head < problem.heads; ++head) {
    for (int j = 0; j < problem.size; ++j) {
      double total = 0;
      for (int64_t b = 0; b < problem.batch.count; ++b) {
        total += parts[(b * problem.heads + head) * problem.size + j].*field;
      }
      row[0][j] = faulty ? cpu::kNan : static_cast<float>(total);
    }
    cpu::store(output.from(head, 0), row.tile);
  }
}

}  // namespace

void run_cpu(const Problem& problem, const Launch& launch) {
  const Schedule schedule(problem, launch);
  schedule.for_each_head<Head>(problem,
                               [](Head& head, const HeadTask& task) { head.forward(task); });
  schedule.fill_gaps(problem.y, problem.dtype);
  schedule.report_fault();
}

void run_cpu(const BackwardProblem& problem, const Launch& launch) {
  const Schedule schedule(problem, launch);
  const int64_t per_head = problem.version == 6 ? problem.size : 0;
  std::vector<BatchSums> parts(per_head * problem.heads * problem.batch.count);
  schedule.for_each_head<HeadGradient>(problem, [&](HeadGradient& head, const HeadTask& task) {
    const int64_t position = int64_t{task.sequence} * problem.heads + task.head;
    head.backward(task, parts.data() + position * per_head);
  });
  store_batch_sum(problem.du, problem, parts, &BatchSums::du, schedule.faulty());
  store_batch_sum(problem.dshared_decay, problem, parts, &BatchSums::dlog_decay, schedule.faulty());
  for (const Rows& output : {problem.dr, problem.dk, problem.dv, problem.da, problem.db}) {
    schedule.fill_gaps(output, problem.dtype);
  }
  schedule.fill_gaps(problem.dlog_decay, problem.decay_dtype);
  schedule.report_fault();
}

}  // namespace fastattn::recurrence
