// The delta rule in chunks of 64 tokens: its kernels, and what they hand each other.
//
// Let L[t, j] and P[t, j] be the dot products of t's key and query with an earlier j's key, decayed
// over the tokens between them; P also has j = t. With Z = (I + L . diag(beta))^-1 . L:
//
//   R = V - K . S';   X = R - Z . (beta R);   Y = Q . S' + P . (beta X)
//   S = S . diag(total) + (beta X)' . W
//
// where Q and K are decayed from the chunk's start, and W is the keys decayed to its end. X is what
// each token finds missing from the state. Z and P do not depend on the state, so prepare() makes
// them for all chunks at once, and only the lines above are left to a sweep. Backward sweeps again
// to save each chunk's S and X, and sweeps back with the state's gradient G:
//
//   D = W . G' + P' . dY;   dU = D - Z' . (beta D);   dV = beta dU
//   G = G . diag(total) + dY' . Q - dV' . K
//
// All other gradients follow from S, G, X and dU, again for all chunks at once.
//
// When keys repeat, each token erases what the one before wrote, and all these sums cancel. Such a
// chunk is *fine*: every operand that is not an input then has a second, low piece.
#pragma once

#include "recurrence/cuda/passes.h"
#include "recurrence/delta/problem.h"

namespace fastattn::recurrence::delta {

inline constexpr int kTokens = 64, kSide = kTokens / 16;  // a chunk, in tokens and in blocks
inline constexpr int kSlice = 128;                        // the most values of a block of a sweep

// The blocks of a matrix on and below its diagonal.
struct Triangle {
  static constexpr int kBlocks = kSide * (kSide + 1) / 2;
  StoredBlock blocks[kBlocks];

  static FASTATTN_PORTABLE constexpr int index(int row, int column) {
    return row * (row + 1) / 2 + column;
  }
};

// Q, K and W are tiles times these factors, which have the norms, the scale and a decay per head.
// So with such a decay the tiles are q and k as given, and exact.
struct alignas(16) Factors {
  float query[kTokens], key[kTokens], written[kTokens], beta[kTokens];
  float total[kWide];
  uint32_t fine;
};

// What the factors are made of.
struct alignas(16) Gauges {
  float query[kTokens], key[kTokens];  // what normalises them
  // The running sum of log2 d of a decay per head. Its integers are summed apart, so that a strong
  // decay takes no digits from the weak ones after it.
  float whole[kTokens], fraction[kTokens];
};

// Of one chunk and value head.
struct alignas(128) Prepared {
  Triangle z[2], p[2];  // by piece
  Factors factors;
  Gauges gauges;
};

// The tiles under a decay per channel.
enum Decayed : uint8_t { kQueries, kKeys, kWritten, kDecayedTiles };

// What backward's sweeps save of 16 values. A narrow head has only the first half of `states`.
struct Saved {
  StoredBlock x[kSide], du[kSide];    // [value, token]
  StoredBlock states[kWide / 16][2];  // S before the chunk and G after it, as save_state() has them
};

// Where forward's sweep leaves much of the card idle, each sequence is cut in two. Its rest is then
// prepared while its lead is swept, and Summaries::states hands the state over.
enum class Stretch : uint8_t { kWhole, kLead, kRest };

struct Params {
  DeltaBackwardProblem problem;  // forward uses only the DeltaProblem
  Division division;
  Summaries summaries;
  int32_t* growing_heads;  // as in Findings
  bool* overflows;         // [B, Hv], in float16: a head met the end of its range
  States kept;             // then a copy of the states that are replaced in place, by sequence
  int32_t width;           // the padded keys
  int64_t units;           // the chunks' places, of which some stay empty
  Stretch stretch;
  int32_t lead;  // chunks
  // These have an entry for each unit and value head.
  Prepared* prepared;
  StoredBlock* decayed;  // [piece][Decayed][token][key], or null
  StoredBlock* saved;    // [piece][value] Saved; null in forward

  [[nodiscard]] FASTATTN_PORTABLE int32_t value_blocks() const {
    return ceil_div(problem.value_size, 16);
  }
  [[nodiscard]] FASTATTN_PORTABLE int32_t tile_blocks() const { return kSide * width / 16; }
  [[nodiscard]] FASTATTN_PORTABLE int32_t saved_blocks() const { return 2 * (kSide + width / 16); }
  // Once a group's first value head is done, its place has the group's dq and dk in float32.
  [[nodiscard]] FASTATTN_PORTABLE int32_t saved_stride() const {
    return std::max<int32_t>(2 * value_blocks() * saved_blocks(), 4 * tile_blocks());
  }

  [[nodiscard]] FASTATTN_PORTABLE StoredBlock* decayed_of(int64_t chunk, int piece,
                                                          Decayed tile) const {
    return decayed + ((2 * chunk + piece) * kDecayedTiles + tile) * tile_blocks();
  }
  [[nodiscard]] FASTATTN_PORTABLE Saved& saved_of(int64_t chunk, int piece, int values) const {
    return *reinterpret_cast<Saved*>(saved + chunk * saved_stride() +
                                     (piece * value_blocks() + values) * saved_blocks());
  }
};

// Also finds the positive decays. Its division must have no growing_heads, or a block could change
// its mind about a sequence half way.
void prepare(const Params& params, const Launch& launch);

// Forward's gives y and the last state. Backward's gives S and X, and beside them G, dU, dv and the
// first state's gradient. One that `summarises` gives the Summaries of segments instead.
using Sweeper = void(const Params& params, bool summarises, const Launch& launch);
void sweep_sm80(const Params& params, bool summarises, const Launch& launch);
void sweep_sm90(const Params& params, bool summarises, const Launch& launch);

// dq, dk, dlog_decay and dbeta.
void find_gradients(const Params& params, const Launch& launch);

}  // namespace fastattn::recurrence::delta
