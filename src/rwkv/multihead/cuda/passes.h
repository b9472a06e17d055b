// The kernels of a chunked call, in the order in which they run.
#pragma once

#include "rwkv/multihead/cuda/division.h"

namespace fastattn::rwkv::multihead {

inline constexpr int kChunk = 16;  // tokens
inline constexpr int kWidth = 64;  // smaller heads are padded with zeros

// A state rounded to 16 bits, as 16 x 16 blocks [value][key] in the order of a warp's registers.
struct alignas(16) RoundedState {
  uint32_t words[kWidth / 16][kWidth / 16][4][32];
};

// A segment takes a state S to S . transition + fresh, and a gradient G back to G . transition' +
// gradient. Each is [places, H, kWidth, kWidth].
struct Summaries {
  float* transitions;
  float* states;     // fresh, until link_segments() makes it the state before the segment
  float* gradients;  // likewise the gradient after the segment; backward only
};

struct ChunkedParams {
  BackwardProblem problem;  // forward uses only the Problem
  Division division;
  Summaries summaries;
  RoundedState* checkpoints;  // backward only: the state before each chunk
  float* parts;               // for add_batch_sums()
  FaultSink faults;
};

// What a sweep from the first token to the last produces.
enum class Sweep : uint8_t { kSummaries, kSummariesWithGradients, kOutputs, kCheckpoints };

void sweep(Sweep kind, const ChunkedParams& params, const Launch& launch);
void link_segments(const ChunkedParams& params, const Launch& launch);
void sweep_back(const ChunkedParams& params, const Launch& launch);

}  // namespace fastattn::rwkv::multihead
