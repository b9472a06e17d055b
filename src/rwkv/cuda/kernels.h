// The GPU's RWKV operations. Each accepts every valid call.
#pragma once

#include "core/launch.h"
#include "core/workspace.h"
#include "rwkv/problem.h"

namespace fastattn::rwkv {

// One function both lays out an operation's workspace and launches its kernels. Without a launch it
// only measures.
struct Run {
  const Launch* launch;
  fastattn_backend backend;
  WorkspaceCutter cutter{launch != nullptr ? launch->workspace : nullptr};

  // Whether tensor cores and cuBLAS may be used.
  [[nodiscard]] bool tuned() const { return backend >= FASTATTN_BACKEND_SM80; }
};

void run_gpu(const WkvProblem& problem, Run& run);
void run_gpu(const WkvBackwardProblem& problem, Run& run);
void run_gpu(const QuantizeProblem& problem, Run& run);
void run_gpu(const Mm8Problem& problem, Run& run);
void run_gpu(const GemmProblem& problem, Run& run);
void run_gpu(const AttProblem& problem, Run& run);
void run_gpu(const FfnProblem& problem, Run& run);
void run_gpu(const HeadProblem& problem, Run& run);

}  // namespace fastattn::rwkv
