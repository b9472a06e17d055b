// What the losses do with a node's logits, once those are in a row of floats.
#pragma once

#include <vector>

#include "transducer/cpu/nodes.h"

namespace fastattn::transducer {

// Forward's records, in the caller's saved buffer or else in memory of its own.
class Lattice {
 public:
  Lattice(const Loss& loss, const Nodes& nodes);

  // Every node needs one of these two, from any thread. `logits` is padded as a tile's row is,
  // and may be changed.
  void set_logits(const Node& node, float* logits);
  void set_log_probabilities(const Node& node, const cpu::Matrix& row);

  // Writes the costs, and turns the records' log-probabilities into posteriors.
  void solve(bool log_probabilities);

 private:
  Loss loss_;
  const Nodes& nodes_;
  std::vector<NodeRecord> own_records_;
  std::vector<float> own_durations_;
};

// Replaces a node's logits, padded as a tile's row is, with their gradient. Log-probabilities are
// not read.
void node_gradient(const Loss& loss, const Nodes& nodes, const Node& node, bool log_probabilities,
                   float* row);

}  // namespace fastattn::transducer
