// The kernels that RWKV's operations are made of.
//
// On Hopper a kernel may start while earlier ones run, and reads weights before it waits for them.
// So an operation's first kernel lets nothing start until the work before it has ended.
#pragma once

#include <span>

#include "core/capabilities.h"
#include "core/launch.h"
#include "core/workspace.h"
#include "rwkv/blocks7/problem.h"
#include "rwkv/problem.h"

namespace fastattn::rwkv {

// A tensor that may still be in parts, one for each slice of a product's inputs. Its reader adds
// them up, always in the same order.
struct Sums {
  Tokens tokens;
  int32_t parts = 1;
  int64_t part_stride = 0;
};

// `rows` is [B * T, C].
inline Tokens as_tokens(const StridedMatrix& rows, int32_t tokens) {
  return {rows.data, rows.dtype, tokens * rows.row_stride, rows.row_stride, rows.column_stride};
}

// Whether the tensor, if present, can be accessed 8 channels at a time.
inline bool has_chunks(const Tokens& x) {
  return x.data == nullptr ||
         has_aligned_rows({x.data, x.batch_stride, x.token_stride, 0, x.channel_stride});
}

inline bool has_chunks(const StridedMatrix& rows, int32_t count) {
  return rows.offset == 0 && has_chunks({rows.data, rows.dtype, 0, count > 1 ? rows.row_stride : 0,
                                         rows.column_stride});
}

// A token's place in its sequence. At or past the length it is padding.
struct ShiftSite {
  int32_t t, length, state_row;
};

// A ragged batch has a site for each row, and then one for each sequence, which carries the state
// of one without tokens. Its Shift's batch gives only the count of sequences.
struct RaggedRows {
  const ShiftSite* sites = nullptr;
  int32_t rows = -1;  // negative for a padded batch
};

// Writes z, the shift state and the mixtures (or with none, z again). It records a padded batch's
// first fault, if it `records_fault`.
void launch_shift(const Shift& shift, std::span<const StridedMatrix> mixed,
                  const RaggedRows& ragged, bool records_fault, const Launch& launch);

struct WkvStage {
  Batch batch;
  Recurrence recurrence;
  Sums k, v;
  Sums gate = {};                // optional: y is multiplied by its sigmoid
  Tokens y = {};                 // optional
  float* checkpoints = nullptr;  // optional: [B][ceil(T / kCheckpointTokens)][3][C]
  bool first = true;             // the operation's first kernel, which records the fault
};
inline constexpr int kCheckpointTokens = 8;  // a checkpoint is the state before so many

void launch_wkv(const WkvStage& stage, const Launch& launch);

// out = scale * (base + sigmoid(gate) * value)
struct Pointwise {
  Batch batch;
  int32_t channels;
  Tokens out;
  Sums value;
  Tokens base = {};  // optional
  Sums gate = {};    // optional
  float scale = 1;
};

// Whether a thread can take eight channels.
inline bool has_chunks(const Pointwise& p) {
  return is_16_bit_float(p.out.dtype) && p.gate.parts == 1 && p.channels % 8 == 0 &&
         has_chunks(p.out) && has_chunks(p.base);
}

void launch_pointwise(const Pointwise& stage, const Launch& launch);

enum class Activation : uint8_t { kNone, kTanh, kSigmoid, kSquare };  // the last is relu^2

inline constexpr int kMostProducts = 7;  // in one launch

// What some inputs of a row of x add to every output of a uint8 product, and the scale of their
// stored form: see gemv/row_stage.h.
struct alignas(16) Terms {
  float unit, scaled_sum, sum, offset;
};

// Converts weights, quantised or not, to `destination`'s type. It is contiguous along the same axis
// as is_input_major() says, with aligned rows.
void launch_expand(const Weight& weight, const StridedMatrix& destination, void* stream);

// Whether neighbouring inputs are closer in memory than neighbouring outputs.
FASTATTN_PORTABLE bool is_input_major(const Weight& weight) {
  return weight.matrix.row_stride == 1 || (weight.matrix.column_stride != 1 &&
                                           weight.matrix.row_stride < weight.matrix.column_stride);
}

// x . W for up to 32 rows by split-K: each slice of the inputs gives a part of the sums.
struct SplitKProduct {
  StridedMatrix x;
  Weight weight;
  float* parts;  // [slices][rows][pitch]
  int32_t pitch;
};
inline constexpr int kMostSplitKRows = 32, kSmallestSlice = 128;

bool suits_split_k(const StridedMatrix& x, const Weight& weight, int32_t rows);
// Runs up to kMostProducts in one launch, and returns the inputs in a slice.
int32_t launch_split_k(std::span<const SplitKProduct> products, int32_t rows, bool first,
                       const Launch& launch);

// x . W for uint8 weights, which is the value of `finish`, in a single kernel.
struct FinishedProduct {
  StridedMatrix x;
  Weight weight;
  Pointwise finish;
  bool first;  // as for launch_split_k()
};

// For one row, on Hopper only.
bool suits_gemv(const StridedMatrix& x, const Weight& weight);
void launch_gemv(const FinishedProduct& product, const Launch& launch);

bool suits_batched_gemv(const StridedMatrix& x, const Weight& weight, int32_t rows,
                        int multiprocessors);
void launch_batched_gemv(const FinishedProduct& product, const Launch& launch);

// The GPU's RWKV operations. Each accepts every valid call.

// One function both lays out an operation's workspace and launches its kernels. Without a launch it
// only measures.
struct Run {
  const Launch* launch;
  Capabilities allowed;
  WorkspaceCutter cutter{launch != nullptr ? launch->workspace : nullptr};

  // Whether tensor cores and cuBLAS may be used.
  [[nodiscard]] bool tuned() const { return allowed.has(kMmaSync); }
};

void run_gpu(const WkvProblem& problem, Run& run);
void run_gpu(const WkvBackwardProblem& problem, Run& run);
void run_gpu(const QuantizeProblem& problem, Run& run);
void run_gpu(const Mm8Problem& problem, Run& run);
void run_gpu(const GemmProblem& problem, Run& run);
void run_gpu(const AttProblem& problem, Run& run);
void run_gpu(const FfnProblem& problem, Run& run);
void run_gpu(const Att7Problem& problem, Run& run);
void run_gpu(const Ffn7Problem& problem, Run& run);
void run_gpu(const HeadProblem& problem, Run& run);

}  // namespace fastattn::rwkv
