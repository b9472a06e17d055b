#include "recurrence/cpu/schedule.h"

#include <algorithm>
#include <functional>

#include "core/error.h"
#include "recurrence/cpu/members.h"

namespace fastattn::recurrence {

Schedule::Schedule(const Problem& problem, const Launch& launch) : threads_(launch.parallelism) {
  const auto add_gap = [&](const cpu::Gap& gap) {
    if (gap.rows > 0) gaps_.push_back(gap);
  };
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

void Schedule::report_fault() const {
  if (faulty()) fail(FASTATTN_ERROR_BAD_DATA, describe(fault_));
}

}  // namespace fastattn::recurrence
