// The inner loops of the CPU kernels, in the widest instruction set that the processor has.
//
// This header is compiled for each of those sets, so it defines no function: see vector_body.h.
#pragma once

#include <fastattn/core.h>

#include <cstdint>

namespace fastattn::cpu {

// Floats in the widest vector of any instruction set.
inline constexpr int kLanes = 16;

// A row-major block of floats. Kernels work on whole vectors, so each row, and each array with an
// entry per column, has room for `columns` rounded up to kLanes. That padding is read and
// written, but never affects a column proper.
struct Tile {
  float* data;
  int rows, columns;
  int64_t stride;
};

// A matrix that is read an element at a time, and so may have any strides.
struct Scalars {
  const float* data;
  int64_t row_stride, column_stride;
};

// `count` runs of `length` adjacent elements in a caller's tensor: fp16, bf16, fp32, or uint8 as
// from_uint8 reads it. The offset and the stride are in elements.
struct Lines {
  const void* data;
  fastattn_dtype dtype;
  int64_t offset, stride;
  int count, length;
};

// The WKV-4 recurrence of rwkv.h runs down the rows of tiles, with a channel in each column.
// Its state, and the state's gradient, are an array for each part.
struct WkvRows {
  float *aa, *bb, *pp;
};

struct WkvSteps {
  Tile k, v;  // of one size and stride
  const float *w, *u;
  WkvRows history;  // laid out as k: the state before each token. Null in a plain forward pass.
};

// The matrix whose element [i][j] is left[i] right[j]. `right` is padded as a tile's row is.
struct Outer {
  const float *left, *right;
};

struct VectorKernels {
  // c = a b and c += a b, where a is [c.rows, b.rows]. Every element's terms are summed in order
  // from zero, wherever it lies in c.
  void (*product)(const Tile& c, const Scalars& a, const Tile& b);
  void (*add_product)(const Tile& c, const Scalars& a, const Tile& b);

  // x *= factor.
  void (*scale)(const Tile& x, float factor);
  // x[i][j] *= factors[j].
  void (*scale_columns)(const Tile& x, const float* factors);
  // x = cap tanh(x / cap). `slopes` gets the derivative, laid out as x, unless it is null.
  void (*soft_cap)(const Tile& x, float cap, float* slopes);
  // x[i][j] = exp(min(x[i][j] - peaks[j] - rests[j], 0)). NaN stays, and a peak of -inf counts as
  // 0.
  void (*exponentiate)(const Tile& x, const float* peaks, const float* rests);
  // Takes x's rows into a running softmax down each column, which starts with maxima of -inf and
  // sums of 0. Then x = exp(x - maxima), and `decays` is what earlier terms must be multiplied by.
  void (*softmax_step)(const Tile& x, float* maxima, float* sums, float* decays);
  // x[i][j] = weights[i][j] (x[i][j] - means[j]): a gradient's way back through that softmax.
  void (*softmax_gradient)(const Tile& x, const Tile& weights, const float* means);
  // x[i][j] = factors[i] source[i][j] + first[i][j] + second[i][j]. `source` may be x, and
  // `second` may be null pointers.
  void (*scale_rows_and_add)(const Tile& x, const Tile& source, const float* factors, Outer first,
                             Outer second);
  // sums[i] = the sum of x[i][j] y[i][j]. With a stride of 0, y is one row for all.
  void (*dot_rows)(const Tile& x, const Tile& y, float* sums);

  // These work along one row, whose arrays are padded as a tile's are. Long sums stay accurate.
  // x = softmax(x), or zeros if all are -inf. A NaN or +inf makes all NaN, and the result false.
  bool (*softmax_row)(float* x, int count);
  // The sum of weights[j] x[j] over the weights that are not 0.
  double (*weighted_sum)(const float* x, int count, const float* weights);
  // x[j] = scale weights[j] (x[j] - mean), and 0 wherever the weight is.
  void (*row_gradient)(float* x, int count, const float* weights, float mean, float scale);
  // x[j] = scale x[j] + addends[j].
  void (*scale_and_add)(float* x, int count, float scale, const float* addends);
  // log of the sum of exp(x[j]): -inf if all are -inf, and NaN if one is NaN or +inf.
  double (*log_sum_exp)(const float* x, int count);
  // x[j] = exp(x[j]), x[j] = tanh(x[j]), and x[j] = 1 / (1 + exp(-x[j])).
  void (*exp_row)(float* x, int count);
  void (*tanh_row)(float* x, int count);
  void (*sigmoid_row)(float* x, int count);
  // x[j] = scale clip(x[j], -bound, bound). NaN stays.
  void (*clip_and_scale)(float* x, int count, float bound, float scale);

  // These touch exactly `count` elements.
  // x[j] = value where visible[j] is 0.
  void (*replace_hidden)(float* x, int count, const uint8_t* visible, float value);
  // x[j] *= keep_scale, and is 0 where kept[j] is, whatever it held.
  void (*drop)(float* x, int count, const uint8_t* kept, float keep_scale);
  void (*widen_fp16)(const uint16_t* source, int count, float* destination);
  void (*widen_bf16)(const uint16_t* source, int count, float* destination);
  void (*narrow_fp16)(const float* source, int count, uint16_t* destination);
  void (*narrow_bf16)(const float* source, int count, uint16_t* destination);
  void (*widen_uint8)(const uint8_t* source, int count, float* destination);
  void (*widen_e4m3)(const uint8_t* source, int count, float* destination);
  // y[i] = the sum of x[j] lines[i][j], and y[j] += the sum of x[i] lines[i][j].
  void (*dot_lines)(const Lines& lines, const float* x, float* y);
  void (*add_lines)(const Lines& lines, const float* x, float* y);

  // Advances the state. Records the history if there is one, and otherwise replaces v by y.
  void (*wkv_forward)(const WkvSteps& steps, const WkvRows& state);
  // Takes `gradient` back over the steps, replaces k and v by dk and dv, and sets dw and du.
  // gradient.pp is dpp - daa aa - dbb bb, the part that flows through the maxima. dy is as k.
  void (*wkv_backward)(const WkvSteps& steps, const float* dy, const WkvRows& gradient, float* dw,
                       float* du);
};

extern const VectorKernels kBaselineKernels, kAvx2Kernels, kAvx512Kernels;

// The best set that the processor runs and the environment variable FASTATTN_CPU_ISA allows.
const VectorKernels& vector_kernels();

}  // namespace fastattn::cpu
