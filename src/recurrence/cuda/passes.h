// The kernels of a chunked call, in the order in which they run.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <type_traits>

#include "recurrence/cuda/division.h"

namespace fastattn::recurrence {

inline constexpr int kChunk = 16;  // tokens

// RWKV-7's own are at least -0.607.
inline constexpr float kLeastMild = -1;

// The widths that kernels are built for. Other heads are padded with zeros.
inline constexpr int kNarrow = 64, kWide = 128;
FASTATTN_PORTABLE constexpr int width_for(int size) { return size <= kNarrow ? kNarrow : kWide; }

// Calls body(width) with a constant.
template <class Body>
void with_width(int size, const Body& body) {
  if (size <= kNarrow) {
    body(std::integral_constant<int, kNarrow>{});
  } else {
    body(std::integral_constant<int, kWide>{});
  }
}

// 16 x 16 values rounded to 16 bits, in the order of a warp's registers: four 8 x 8 matrices.
struct alignas(16) StoredBlock {
  uint32_t words[4][32];
};

template <int kWidth>
struct RoundedState {
  StoredBlock blocks[kWidth / 16][kWidth / 16];  // [value][key]
};

// WKV-7's U, as [value, token], in two pieces.
template <int kWidth>
struct Recalled {
  StoredBlock high[kWidth / 16], low[kWidth / 16];
};

inline bool in_place(const States& from, const States& to) {
  return from.data != nullptr && from.data == to.data;
}

inline bool all_aligned(std::initializer_list<Rows> streams) {
  return std::ranges::all_of(
      streams, [](const Rows& rows) { return rows.data == nullptr || has_aligned_rows(rows); });
}

// A segment takes a state S to S . transition + fresh, and a gradient G back to G . transition' +
// gradient. The transitions are [places, H, width, width], and the others [places, H, rows, width].
struct Summaries {
  float* transitions;
  float* states;     // fresh, until link_segments() makes it the state before the segment
  float* gradients;  // likewise the gradient after the segment; backward only
};

struct LinkParams {
  Division division;
  Summaries summaries;
  States in, dout;
  int32_t values, keys;  // of those two
  int32_t rows;          // the values, padded to a multiple of 16
};
void link_segments(const LinkParams& params, const Launch& launch);

struct ChunkedParams {
  BackwardProblem problem;  // forward uses only the Problem
  Division division;
  Summaries summaries;
  void* checkpoints;  // backward only: a RoundedState before each chunk
  void* recalled;     // likewise a Recalled
  float* parts;       // for add_batch_sums()
  Findings findings;
  bool* mild;  // for each block, or null: every log_decay is from kLeastMild to 0
};

// What a sweep over the chunks produces. That for gradients runs backward, by sweep_back().
enum class Sweep : uint8_t {
  kSummaries,
  kSummariesWithGradients,
  kOutputs,
  kCheckpoints,
  kGradients
};

// Backward's wide kernels need Hopper's shared memory, and are built only for it.
template <Sweep kSweep, int kWidth>
void sweep(const ChunkedParams& params, const Launch& launch);
template <int kWidth>
void sweep_back(const ChunkedParams& params, const Launch& launch);
// Takes the mild blocks, which sweep_back() then leaves out.
void sweep_back_mildly(const ChunkedParams& params, const Launch& launch);

// Runs the token-by-token kernel on the heads that `findings` names, and records the batch's first
// fault. `scratch` may overlap the checkpoints. Without a launch it only measures that.
template <class P>
void redo_heads(const ChunkedParams& chunked, WorkspaceCutter& scratch, const Launch* launch);

}  // namespace fastattn::recurrence
