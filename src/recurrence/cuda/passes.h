// The kernels of a chunked call, in the order in which they run.
#pragma once

#include "recurrence/cuda/division.h"

namespace fastattn::recurrence {

inline constexpr int kChunk = 16;  // tokens
inline constexpr int kWidth = 64;  // smaller heads are padded with zeros

// Four blocks of 16 x 16 values rounded to 16 bits, each in the order of a warp's registers.
struct alignas(16) RoundedBlocks {
  uint32_t words[kWidth / 16][4][32];
};
struct RoundedState {
  RoundedBlocks values[kWidth / 16];  // [value][key]
};

// WKV-7's U, as [value, token], in two pieces.
struct Recalled {
  RoundedBlocks high, low;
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
  Recalled* recalled;         // likewise
  float* parts;               // for add_batch_sums()
  Findings findings;
};

// What a sweep over the chunks produces. That for gradients runs backward, by sweep_back().
enum class Sweep : uint8_t {
  kSummaries,
  kSummariesWithGradients,
  kOutputs,
  kCheckpoints,
  kGradients
};

template <Sweep kSweep>
void sweep(const ChunkedParams& params, const Launch& launch);
void link_segments(const ChunkedParams& params, const Launch& launch);
void sweep_back(const ChunkedParams& params, const Launch& launch);

// Runs the token-by-token kernel on the heads that `findings` names, and records the batch's first
// fault. `scratch` may overlap the checkpoints. Without a launch it only measures that.
template <class P>
void redo_heads(const ChunkedParams& chunked, WorkspaceCutter& scratch, const Launch* launch);

}  // namespace fastattn::recurrence
