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
  double *alpha, *beta;  // RNN-T's, for each node
  double* totals;        // for each utterance
  float* arcs;           // TDT's: a few for each node
  double* rings;         // TDT's, for utterances whose latest sums do not fit on chip
};

Lattice take_lattice(const Utterances& batch, const Loss& loss, bool log_probabilities,
                     WorkspaceCutter& cutter);
// Writes the costs, and turns the saved scores into what backward needs.
void launch_lattice(const Lattice& lattice, const Utterances& batch, const NodeTable& table,
                    void* stream);

// The parts of those two for a loss with durations.
void take_tdt_lattice(const Utterances& batch, Lattice& lattice, WorkspaceCutter& cutter);
void launch_tdt_lattice(const Lattice& lattice, const Utterances& batch, const NodeTable& table,
                        void* stream);

}  // namespace fastattn::transducer
