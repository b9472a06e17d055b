// How blocks share forward for wide heads.
//
// A block owns a tile of rows, each one query of one of a key head's query heads, and one split of
// its keys. With one split it writes out. With more, a second kernel merges them.
#pragma once

#include <cstdint>

#include "attention/problem.h"
#include "core/launch.h"
#include "cuda/runtime/tensor_map.h"
#include "shared/schedule.h"

namespace fastattn::attention {

struct WideParams {
  cuda::SequenceMap k, v;  // if `is_mapped`
  ForwardProblem problem;
  Schedule schedule;  // its heads are `teams` for each key head
  int32_t teams;
  int32_t heads, queries;  // of a tile: row r is query r / heads, and head r % heads of its team
  int32_t rows;            // of a tile, that may exist
  int32_t splits;
  int32_t lanes;    // of the merge, that share the splits of eight features
  float* out;       // [ticket][row][split][Dv], not normalised
  float* totals;    // for each of those, its softmax's peak and sum
  bool is_mapped;   // TMA loads the keys
  bool is_latent;   // V is the first columns of K
  bool is_plain;    // the call has no Feature
  bool reads_once;  // no other tile of queries has the same keys
};

// A kernel's tile, and the function that launches a block for each split of each ticket.
struct WideKernel {
  int32_t rows;
  void (*map_keys)(WideParams& params);  // if it can
  void (*launch)(const WideParams& params, bool overlaps, void* stream);
};

uint64_t wide_forward_workspace(const ForwardProblem& problem, const WideKernel& kernel);
void wide_forward(const ForwardProblem& problem, const WideKernel& kernel, const Launch& launch);

}  // namespace fastattn::attention
