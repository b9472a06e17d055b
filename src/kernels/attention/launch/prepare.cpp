#include "kernels/attention/launch/prepare.h"

#include <algorithm>
#include <limits>

#include "kernels/prepare.h"

namespace fastattn::attention {

TiledSchedule schedule_queries(const ForwardProblem& problem, WorkspaceCutter& cutter, int tile,
                               bool persistent) {
  return make_schedule(problem.layout(),
                       {.axis = Axis::kQueries,
                        .tile = tile,
                        .heads = problem.heads,
                        .sharing = std::max(problem.group, 1),
                        .streamed_bytes = int64_t{4} * problem.head_dim,  // K and V
                        .uneven = problem.band.bounded(),
                        .persistent = persistent},
                       cutter);
}

TiledSchedule schedule_keys(const ForwardProblem& problem, WorkspaceCutter& cutter, int tile,
                            bool persistent) {
  return make_schedule(
      problem.layout(),
      {.axis = Axis::kKeys,
       .tile = tile,
       .heads = problem.kv_heads,
       .sharing = 1,
       .streamed_bytes = int64_t{8} * problem.head_dim * problem.group,  // Q, dO, dQ
       .uneven = problem.band.bounded(),
       .persistent = persistent},
      cutter);
}

bool prepare_forward(const ForwardProblem& problem, std::initializer_list<TiledSchedule> schedules,
                     const Launch& launch) {
  const Blank blanks[] = {
      {problem.out, problem.dtype, Axis::kQueries, problem.heads, problem.head_dim},
      {problem.lse, FASTATTN_DTYPE_FLOAT32, Axis::kQueries, problem.heads, 1,
       -std::numeric_limits<float>::infinity()}};
  return prepare_batch({problem.layout(), schedules, blanks}, launch);
}

bool prepare_backward(const BackwardProblem& problem,
                      std::initializer_list<TiledSchedule> schedules, const Launch& launch) {
  const Blank blanks[] = {
      {problem.dq, problem.dtype, Axis::kQueries, problem.heads, problem.head_dim},
      {problem.dk, problem.dtype, Axis::kKeys, problem.kv_heads, problem.head_dim},
      {problem.dv, problem.dtype, Axis::kKeys, problem.kv_heads, problem.head_dim}};
  return prepare_batch({problem.layout(), schedules, blanks}, launch);
}

}  // namespace fastattn::attention
