#include "transducer/cpu/kernels.h"
#include "transducer/cpu/lattice.h"

namespace fastattn::transducer {
namespace {

// Calls visit(node, row) for every node. The row holds its logits, unless the call has
// log-probabilities, of which only a few for each node matter.
template <class Visit>
void for_each_row(const LossProblem& p, const Nodes& nodes, const Visit& visit) {
  const int width = p.loss.width();
  nodes.in_parallel(
      0, nodes.size(), width, [&] { return cpu::TileBuffer(1, width); },
      [&](const cpu::TileBuffer& buffer, int32_t, const Node& node) {
        const cpu::Tile row = buffer.tile(1, width);
        if (!p.log_probabilities) cpu::load(row, row_of(p.logits, p.dtype, node));
        visit(node, row);
      });
}

}  // namespace

void loss_forward_cpu(const LossProblem& problem, const Launch& launch) {
  const Nodes nodes(problem.batch, launch.parallelism);
  Lattice lattice(problem.loss, nodes);
  for_each_row(problem, nodes, [&](const Node& node, const cpu::Tile& row) {
    if (problem.log_probabilities) {
      lattice.set_log_probabilities(node, row_of(problem.logits, problem.dtype, node));
    } else {
      lattice.set_logits(node, row.data);
    }
  });
  lattice.solve(problem.log_probabilities);
  nodes.report_fault();
}

void loss_backward_cpu(const LossProblem& problem, const Launch& launch) {
  const Nodes nodes(problem.batch, launch.parallelism);
  for_each_row(problem, nodes, [&](const Node& node, const cpu::Tile& row) {
    node_gradient(problem.loss, nodes, node, problem.log_probabilities, row.data);
    cpu::store(row_of(problem.dlogits, problem.dtype, node), row);
  });
  nodes.fill_gaps(problem.dlogits, problem.dtype, problem.loss.width(), 0);
  nodes.report_fault();
}

}  // namespace fastattn::transducer
