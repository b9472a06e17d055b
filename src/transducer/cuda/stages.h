// The stages of a loss on the GPU. The unfused loss runs them on whole tensors, and the fused loss
// on one chunk at a time. Each follows place_utterances().
#pragma once

#include "transducer/cuda/nodes.h"

namespace fastattn::transducer {

// In both, logits with a bias are a chunk's, and are packed in the order of `rows`.

// Writes the records and the durations' scores of the live rows. loss.saved must be there.
void launch_normalizers(const LossProblem& problem, const NodeRows& rows, void* stream);
// Writes every one of `rows` of dlogits, or of a chunk the covered ones.
void launch_logit_gradient(const LossProblem& problem, const NodeRows& rows, void* stream);

// The sums over paths, and what they need.
struct Lattice {
  Loss loss;  // with the caller's saved buffer, or else one of the workspace
  bool for_backward, log_probabilities;
  double *alpha, *beta;  // for each node; TDT has no alpha
  double* totals;        // for each utterance
  float* planes;         // TDT's: count_planes() for each node
};

FASTATTN_PORTABLE int count_planes(const Durations& durations) {
  return std::max(2 * durations.count, durations.count + 2);
}

Lattice take_lattice(const Utterances& batch, const Loss& loss, bool log_probabilities,
                     WorkspaceCutter& cutter);
// Writes the costs, and turns the saved scores into what backward needs.
void launch_lattice(const Lattice& lattice, const Utterances& batch, const NodeTable& table,
                    void* stream);
// The part of that for a loss with durations.
void launch_tdt_lattice(const Lattice& lattice, const Utterances& batch, const NodeTable& table,
                        void* stream);

}  // namespace fastattn::transducer
