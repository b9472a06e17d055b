#include "transducer/cpu/joint_slice.h"
#include "transducer/cpu/kernels.h"

namespace fastattn::transducer {
namespace {

template <class Real>
void forward(const JointForwardProblem& p, const Nodes& nodes) {
  nodes.in_parallel(
      0, nodes.size(), p.joint.features, [&] { return JointSlice<Real>(p.joint, p.dtype); },
      [&](JointSlice<Real>& joint, int32_t, const Node& node) {
        joint.forward(node, row_of(p.out, p.dtype, node),
                      row_of(p.mask, FASTATTN_DTYPE_UINT8, node));
      });
}

// A task is one slice of one utterance, so dout is read once and every sum has a fixed order.
template <class Real>
void backward(const JointBackwardProblem& p, const Nodes& nodes) {
  if (nodes.size() == 0) return;
  const Slices slices(p.joint.features, ceil_div(2 * nodes.threads(), p.batch.count));
  const auto run_task = [&](SideSums<Real>& sums, int64_t task) {
    const auto b = static_cast<int>(task / slices.size());
    const Slice slice = slices[task % slices.size()];
    nodes.for_each(nodes.start(b), nodes.start(b + 1), [&](int32_t, const Node& node) {
      sums.add(node, slice, row_of(p.dout, p.dtype, node),
               row_of(p.mask, FASTATTN_DTYPE_UINT8, node));
    });
  };
  cpu::parallel_for(
      nodes.threads(), int64_t{p.batch.count} * slices.size(),
      [&] { return SideSums<Real>(p, nodes); }, run_task);
}

}  // namespace

void joint_forward_cpu(const JointForwardProblem& problem, const Launch& launch) {
  const Nodes nodes(problem.batch, launch.parallelism);
  (problem.dtype == FASTATTN_DTYPE_FLOAT64 ? forward<double> : forward<float>)(problem, nodes);
  nodes.fill_gaps(problem.out, problem.dtype, problem.joint.features, problem.fill);
  nodes.fill_gaps(problem.mask, FASTATTN_DTYPE_UINT8, problem.joint.features, 0);
  nodes.report_fault();
}

void joint_backward_cpu(const JointBackwardProblem& problem, const Launch& launch) {
  const Nodes nodes(problem.batch, launch.parallelism);
  (problem.dtype == FASTATTN_DTYPE_FLOAT64 ? backward<double> : backward<float>)(problem, nodes);
  nodes.fill_gaps(problem.df, problem.dg, problem.dtype, problem.joint.features);
  nodes.report_fault();
}

}  // namespace fastattn::transducer
