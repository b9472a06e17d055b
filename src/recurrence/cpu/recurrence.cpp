// WKV-6 and WKV-7 on the CPU. A task is one head of one sequence.
#include <vector>

#include "recurrence/cpu/head.h"
#include "recurrence/cpu/schedule.h"
#include "recurrence/kernels.h"

namespace fastattn::recurrence {
namespace {

int heads_with_channels(const Problem& problem) { return problem.size > 0 ? problem.heads : 0; }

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
  schedule.for_each_head<Head>(problem, heads_with_channels(problem),
                               [](Head& head, const HeadTask& task) { head.forward(task); });
  schedule.fill_gaps(problem.y, problem.dtype, problem.heads, problem.size);
  schedule.report_fault();
}

void run_cpu(const BackwardProblem& problem, const Launch& launch) {
  const Schedule schedule(problem, launch);
  const int64_t per_head = problem.version == 6 ? problem.size : 0;
  std::vector<BatchSums> parts(per_head * problem.heads * problem.batch.count);
  schedule.for_each_head<HeadGradient>(
      problem, heads_with_channels(problem), [&](HeadGradient& head, const HeadTask& task) {
        const int64_t position = int64_t{task.sequence} * problem.heads + task.head;
        head.backward(task, parts.data() + position * per_head);
      });
  store_batch_sum(problem.du, problem, parts, &BatchSums::du, schedule.faulty());
  store_batch_sum(problem.dshared_decay, problem, parts, &BatchSums::dlog_decay, schedule.faulty());
  for (const Rows& output : {problem.dr, problem.dk, problem.dv, problem.da, problem.db}) {
    schedule.fill_gaps(output, problem.dtype, problem.heads, problem.size);
  }
  schedule.fill_gaps(problem.dlog_decay, problem.decay_dtype, problem.heads, problem.size);
  schedule.report_fault();
}

}  // namespace fastattn::recurrence
