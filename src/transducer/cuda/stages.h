// The GPU's stages, which the unfused operations run on whole tensors and the fused loss on one
// window at a time. Each follows place_utterances().
#pragma once

#include "transducer/cuda/nodes.h"

namespace fastattn::transducer {

// Writes every one of `rows`.
void launch_joint(const JointForwardProblem& problem, const NodeRows& rows, const Launch& launch);

// The sums of dg on their way: one for each tile of frames, or with `shared` one, zeroed, that all
// tiles add to.
struct RowSums {
  void* data;  // [B][tiles][G][H], float or for FLOAT64 double
  bool shared;
  // Optional with `shared`, and gives the additions a fixed order. Of an utterance's tiles in a
  // window only the first adds to `data`. The others wait here, and a second kernel adds them.
  float* waiting = nullptr;
};
RowSums take_row_sums(const JointBackwardProblem& problem, bool shared, WorkspaceCutter& cutter);
// RowSums::waiting, for windows of up to `nodes` nodes.
float* take_waiting_sums(const JointBackwardProblem& problem, int64_t nodes,
                         WorkspaceCutter& cutter);
// Writes df for the window's frames, and their part of the sums.
void launch_joint_gradient(const JointBackwardProblem& problem, const NodeTable& table,
                           Window window, RowSums sums, void* stream);
// Writes dg, and the rest of df.
void finish_joint_gradient(const JointBackwardProblem& problem, const NodeTable& table,
                           RowSums sums, void* stream);

// Writes the records of the live rows. loss.saved must be there.
void launch_normalizers(const LossProblem& problem, const NodeRows& rows, void* stream);
// Writes every one of `rows` of dlogits.
void launch_logit_gradient(const LossProblem& problem, const NodeRows& rows, void* stream);

struct Lattice {
  NodeRecord* records;
  double *alpha, *beta, *totals;
  bool for_backward;
};
// The records are the caller's saved buffer if there is one.
Lattice take_lattice(const Utterances& batch, const Loss& loss, WorkspaceCutter& cutter);
// Writes the costs, and turns the records' log-probabilities into posteriors.
void launch_lattice(const Lattice& lattice, const Utterances& batch, const NodeTable& table,
                    Strided<float> costs, void* stream);

}  // namespace fastattn::transducer
