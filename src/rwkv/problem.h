// Checked RWKV calls, as every kernel sees them. Absent tensors have null data, and a vector is a
// StridedMatrix of one column.
#pragma once

#include <fastattn/core.h>

#include <cstdint>

#include "core/fault.h"
#include "core/views.h"

namespace fastattn::rwkv {

// [B, T, C], with strides in elements.
struct Tokens {
  void* data;
  fastattn_dtype dtype;
  int64_t batch_stride, token_stride, channel_stride;

  [[nodiscard]] FASTATTN_PORTABLE int64_t offset(int b, int t, int c) const {
    return b * batch_stride + t * token_stride + c * channel_stride;
  }
};

struct Member {
  int32_t length;     // 0 if faulty or without a slot
  int32_t state_row;  // -1: touch no state
  Fault fault;

  [[nodiscard]] FASTATTN_PORTABLE bool faulty() const { return fault.rule != Rule::kNone; }
};

// Every backend takes its verdict on lengths and slots from here.
struct Batch {
  int32_t count, tokens;
  Strided<const int32_t> lengths = {}, slots = {};
  int32_t pool_rows = 0;
  const char *lengths_name = nullptr, *slots_name = nullptr;
  // On a GPU, an operation's first kernel tells its later ones here which sequences share a slot.
  bool* shared_slots = nullptr;

  [[nodiscard]] FASTATTN_PORTABLE int32_t rows() const { return count * tokens; }
  [[nodiscard]] FASTATTN_PORTABLE Member member(int b) const {
    return member(b, shared_slots != nullptr && shared_slots[b]);
  }
  [[nodiscard]] FASTATTN_PORTABLE Member member(int b, bool shares_slot) const {
    const int32_t length = lengths.data != nullptr ? lengths[b] : tokens;
    const int32_t row = slots.data != nullptr ? slots[b] : b;
    if (slots.data != nullptr && row >= pool_rows) {
      return {0, -1, {Rule::kOutOfRange, slots_name, b, row, pool_rows - 1}};
    }
    if (shares_slot) return {0, -1, {Rule::kSharedSlot, slots_name, b, row}};
    const int32_t state_row = row < 0 ? -1 : row;
    if (length < 0 || length > tokens)
      return {0, state_row, {Rule::kOutOfRange, lengths_name, b, length, tokens}};
    return {row < 0 ? 0 : length, state_row, {}};
  }
};

inline constexpr float kFreshExponent = -1e30F;
inline constexpr float kLayerNormEpsilon = 1e-5F;

// FLOAT32 [rows, C] each.
struct WkvState {
  StridedMatrix aa, bb, pp;
};

// With slots, `in` and `out` are both the pools.
struct Recurrence {
  int32_t channels;
  Strided<const float> w, u;
  WkvState in, out;
};

struct WkvProblem {
  Batch batch;
  Recurrence recurrence;
  Tokens k, v, y;
};

// y and recurrence.out are absent.
struct WkvBackwardProblem : WkvProblem {
  Tokens dy, dk, dv;
  WkvState dout, din;  // the gradients of the state after and before
  Strided<float> dw, du;
};

struct Weight {
  int32_t inputs, outputs;
  StridedMatrix matrix;          // [inputs, outputs]
  StridedMatrix mx, rx, my, ry;  // if it is UINT8

  [[nodiscard]] FASTATTN_PORTABLE bool quantized() const {
    return matrix.dtype == FASTATTN_DTYPE_UINT8;
  }
};

struct QuantizeProblem {
  StridedMatrix source;
  Weight result;
};

struct Mm8Problem {
  int32_t rows;
  StridedMatrix x, y;
  Weight weight;
  bool accumulate;
};

struct GemmProblem {
  int32_t batch, rows, columns, depth;
  StridedMatrix a, b, c;
  int64_t a_stride, b_stride, c_stride;  // along the batch
};

inline constexpr int kMostMixes = 6;

// LayerNorm, and the mixtures of each token with the one before it.
struct Norm {
  int32_t channels;
  Tokens x, z;
  StridedMatrix ln_weight, ln_bias;
  int32_t mix_count;  // 0 for the head
  bool weighs_past;   // a mixture's vector is the share of the token before, and not of its own
  StridedMatrix mixes[kMostMixes];
  StridedMatrix state_in, state_out;  // with slots, both the pool
};

struct Shift : Norm {
  Batch batch;
};

struct AttProblem {
  Shift shift;  // mixes k, v, r
  Weight key, value, receptance, output;
  Recurrence recurrence;
  Tokens out;
};

struct FfnProblem {
  Shift shift;  // mixes k, r
  Weight key, receptance, value;
  Tokens out;
  float scale;
};

struct HeadProblem {
  Shift shift;
  Weight weight;
  StridedMatrix logits;
};

}  // namespace fastattn::rwkv
