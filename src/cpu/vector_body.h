// The vector kernels, for whichever instruction set the including file is compiled for.
//
// Everything here has internal linkage and calls only built-ins. The linker keeps one copy of an
// ordinary inline function, std::min included, and might keep one that this processor cannot run.
#pragma once

#include <cfloat>
#include <cstdint>

#include "cpu/half.h"
#include "cpu/vector.h"
#include "cpu/vector_lanes.h"
#include "cpu/vector_thin.h"
#include "cpu/vector_wkv.h"

namespace fastattn::cpu {
namespace {

// ---- The product ----

template <bool kAdd, int kRows, int kVectors>
void product_block(const Tile& c, const Scalars& a, const Tile& b, int row, int column) {
  Floats sums[kRows][kVectors] = {};
  const float* left = a.data + row * a.row_stride;
  const float* right = b.data + column;
  for (int k = 0; k < b.rows; ++k) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const float factor = left[i * a.row_stride + k * a.column_stride];
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] =
            multiply_add(splat(factor), load(right + k * b.stride + j * kWidth), sums[i][j]);
      }
    }
  }
  float* const corner = c.data + row * c.stride + column;
  const int64_t stride = c.stride;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < kVectors; ++j) {
      float* target = corner + i * stride + j * kWidth;
      store(target, kAdd ? load(target) + sums[i][j] : sums[i][j]);
    }
  }
}

// Covers the columns from `column` on with panels of kVectors, and the rest with narrower ones.
template <bool kAdd, int kVectors>
void product_panels(const Tile& c, const Scalars& a, const Tile& b, int column) {
  for (; column + (kVectors - 1) * kWidth < c.columns; column += kVectors * kWidth) {
    int row = 0;
    for (; row + kBlockRows <= c.rows; row += kBlockRows) {
      product_block<kAdd, kBlockRows, kVectors>(c, a, b, row, column);
    }
    for (; row + 2 <= c.rows; row += 2) product_block<kAdd, 2, kVectors>(c, a, b, row, column);
    if (row < c.rows) product_block<kAdd, 1, kVectors>(c, a, b, row, column);
  }
  if constexpr (kVectors > 1) product_panels<kAdd, kVectors / 2>(c, a, b, column);
}

template <bool kAdd>
void product(const Tile& c, const Scalars& a, const Tile& b) {
  product_panels<kAdd, kBlockVectors>(c, a, b, 0);
}

// Without this, a column of -inf would give exp(-inf + inf).
Floats finite_shift(Floats shift) { return shift < -FLT_MAX ? Floats{} : shift; }

// ---- Passes over a tile ----

// Replaces each vector of the columns that start at `column` by change(vector).
template <class Change>
void update_column(Tile x, int column, const Change& change) {
  for (int row = 0; row < x.rows; ++row) {
    float* values = x.data + row * x.stride + column;
    store(values, change(load(values)));
  }
}

void scale_tile(const Tile& x, float factor) {
  for (int j = 0; j < x.columns; j += kWidth) {
    update_column(x, j, [=](Floats value) { return value * factor; });
  }
}

void scale_columns(const Tile& x, const float* factors) {
  for (int j = 0; j < x.columns; j += kWidth) {
    const Floats factor = load(factors + j);
    update_column(x, j, [=](Floats value) { return value * factor; });
  }
}

void soft_cap(const Tile& x, float cap, float* slopes) {
  for (int i = 0; i < x.rows; ++i) {
    for (int j = 0; j < x.columns; j += kWidth) {
      const int64_t at = i * x.stride + j;
      const Floats t = hyperbolic_tangent(load(x.data + at) / cap);
      store(x.data + at, t * cap);
      if (slopes != nullptr) store(slopes + at, 1.0F - t * t);
    }
  }
}

void exponentiate(const Tile& x, const float* peaks, const float* rests) {
  for (int j = 0; j < x.columns; j += kWidth) {
    const Floats peak = finite_shift(load(peaks + j)), rest = load(rests + j);
    update_column(x, j, [=](Floats value) {
      return exp_nonpositive(at_most(value - peak - rest, Floats{}));
    });
  }
}

// A NaN is passed over by the maximum, and reaches the sum.
void softmax_step(const Tile& x, float* maxima, float* sums, float* decays) {
  for (int j = 0; j < x.columns; j += kWidth) {
    const Floats previous = load(maxima + j);
    Floats maximum = previous;
    for (int i = 0; i < x.rows; ++i) maximum = at_least(maximum, load(x.data + i * x.stride + j));
    const Floats shift = finite_shift(maximum);
    Floats sum{};
    update_column(x, j, [&](Floats value) {
      const Floats term = exp_nonpositive(value - shift);
      sum += term;
      return term;
    });
    const Floats decay = exp_nonpositive(previous - shift);
    store(maxima + j, maximum);
    store(sums + j, load(sums + j) * decay + sum);
    store(decays + j, decay);
  }
}

void softmax_gradient(const Tile& x, const Tile& weights, const float* means) {
  for (int i = 0; i < x.rows; ++i) {
    float* row = x.data + i * x.stride;
    const float* weight = weights.data + i * weights.stride;
    for (int j = 0; j < x.columns; j += kWidth) {
      store(row + j, load(weight + j) * (load(row + j) - load(means + j)));
    }
  }
}

template <bool kSecond>
void scale_rows_and_add(Tile x, Tile source, const float* factors, Outer first, Outer second) {
  for (int i = 0; i < x.rows; ++i) {
    const float factor = factors[i], first_left = first.left[i];
    const float second_left = kSecond ? second.left[i] : 0;
#pragma GCC unroll 4
    for (int j = 0; j < x.columns; j += kWidth) {
      Floats sum = first_left * load(first.right + j);
      if constexpr (kSecond) sum += second_left * load(second.right + j);
      store(x.data + i * x.stride + j, factor * load(source.data + i * source.stride + j) + sum);
    }
  }
}

void scale_rows_and_add(const Tile& x, const Tile& source, const float* factors, Outer first,
                        Outer second) {
  if (second.left == nullptr) return scale_rows_and_add<false>(x, source, factors, first, second);
  scale_rows_and_add<true>(x, source, factors, first, second);
}

// ---- Passes along a row ----

// `value`, loaded from position `first` of a row of `count`, with `padding` past the row's end.
Floats within_row(Floats value, int first, int count, float padding) {
  if (first + kWidth <= count) return value;
  static constexpr float kLaneNumbers[kLanes] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kLaneNumbers) < static_cast<float>(count - first) ? value : splat(padding);
}

// The sum of term(j) over a row's vectors. Only short runs are summed in fp32, so the error does
// not grow with the length.
template <class Term>
double sum_row(int count, const Term& term) {
  constexpr int kRun = 8 * kWidth;
  using Doubles [[gnu::vector_size(8 * kWidth)]] = double;
  Doubles sums{};
  for (int first = 0; first < count; first += kRun) {
    Floats run{};
    for (int j = first; j < first + kRun && j < count; j += kWidth) {
      run += within_row(term(j), j, count, 0);
    }
    sums += __builtin_convertvector(run, Doubles);
  }
  double sum = 0;
  for (int lane = 0; lane < kWidth; ++lane) sum += sums[lane];
  return sum;
}

template <int kCount>
float sum_pairwise(const float* x) {
  if constexpr (kCount == 1) {
    return *x;
  } else {
    return sum_pairwise<kCount / 2>(x) + sum_pairwise<kCount / 2>(x + kCount / 2);
  }
}

// The lanes of kWidth rows are summed together, which compilers do with a tree of shuffles.
void dot_rows(const Tile& x, const Tile& y, float* sums) {
  const int columns = x.columns, whole = columns / kWidth * kWidth;
  for (int first = 0; first < x.rows; first += kWidth) {
    const int count = x.rows - first < kWidth ? x.rows - first : kWidth;
    float lanes[kWidth * kWidth], totals[kWidth];
    for (int64_t i = 0; i < kWidth; ++i) {
      Floats sum{};
      if (i < count) {
        const float *left = x.data + (first + i) * x.stride,
                    *right = y.data + (first + i) * y.stride;
        for (int j = 0; j < whole; j += kWidth) sum += load(left + j) * load(right + j);
        if (whole < columns) {
          sum += within_row(load(left + whole) * load(right + whole), whole, columns, 0);
        }
      }
      store(lanes + i * kWidth, sum);
    }
#pragma GCC unroll 1
    for (int64_t i = 0; i < kWidth; ++i) totals[i] = sum_pairwise<kWidth>(lanes + i * kWidth);
    for (int i = 0; i < count; ++i) sums[first + i] = totals[i];
  }
}

// What to subtract before exponentiating. A NaN is passed over here, and reaches the sum.
Floats row_shift(const float* x, int count) {
  float maximum = -__builtin_inff();
  Floats maxima = splat(maximum);
  for (int j = 0; j < count; j += kWidth) {
    maxima = at_least(maxima, within_row(load(x + j), j, count, maximum));
  }
  for (int lane = 0; lane < kWidth; ++lane) {
    maximum = maxima[lane] > maximum ? maxima[lane] : maximum;
  }
  return finite_shift(splat(maximum));
}

bool softmax_row(float* x, int count) {
  const Floats shift = row_shift(x, count);
  const double sum = sum_row(count, [=](int j) {
    const Floats term = exp_nonpositive(at_most(load(x + j) - shift, Floats{}));
    store(x + j, term);
    return term;
  });
  const float factor = sum == 0 ? 0 : static_cast<float>(1 / sum);
  for (int j = 0; j < count; j += kWidth) store(x + j, load(x + j) * factor);
  return __builtin_isnan(sum) == 0;
}

double weighted_sum(const float* x, int count, const float* weights) {
  return sum_row(count, [=](int j) {
    const Floats weight = load(weights + j);
    return weight == 0.0F ? Floats{} : weight * load(x + j);
  });
}

void row_gradient(float* x, int count, const float* weights, float mean, float scale) {
  for (int j = 0; j < count; j += kWidth) {
    const Floats weight = load(weights + j);
    store(x + j, weight == 0.0F ? Floats{} : weight * (load(x + j) - mean) * scale);
  }
}

void scale_and_add(float* x, int count, float scale, const float* addends) {
  for (int j = 0; j < count; j += kWidth) store(x + j, load(x + j) * scale + load(addends + j));
}

double log_sum_exp(const float* x, int count) {
  const Floats shift = row_shift(x, count);
  const double sum = sum_row(
      count, [=](int j) { return exp_nonpositive(at_most(load(x + j) - shift, Floats{})); });
  return shift[0] + __builtin_log(sum);
}

void exp_row(float* x, int count) {
  for (int j = 0; j < count; j += kWidth) {
    const Floats value = load(x + j);
    const Floats small = exp_nonpositive(at_most(value, -value));
    store(x + j, value > 0.0F ? 1.0F / small : small);
  }
}

void tanh_row(float* x, int count) {
  for (int j = 0; j < count; j += kWidth) store(x + j, hyperbolic_tangent(load(x + j)));
}

void sigmoid_row(float* x, int count) {
  for (int j = 0; j < count; j += kWidth) {
    const Floats value = load(x + j);
    const Floats small = exp_nonpositive(at_most(value, -value));
    store(x + j, (value < 0.0F ? small : splat(1)) / (small + 1.0F));
  }
}

void clip_and_scale(float* x, int count, float bound, float scale) {
  for (int j = 0; j < count; j += kWidth) {
    store(x + j, at_most(at_least(load(x + j), splat(-bound)), splat(bound)) * scale);
  }
}

void replace_hidden(float* __restrict x, int count, const uint8_t* __restrict visible,
                    float value) {
  for (int j = 0; j < count; ++j) x[j] = visible[j] != 0 ? x[j] : value;
}

void drop(float* __restrict x, int count, const uint8_t* __restrict kept, float keep_scale) {
  for (int j = 0; j < count; ++j) x[j] = kept[j] != 0 ? x[j] * keep_scale : 0.0F;
}

template <auto kConvert, class From, class To>
void convert(const From* __restrict source, int count, To* __restrict destination) {
  for (int i = 0; i < count; ++i) destination[i] = kConvert(source[i]);
}

constexpr VectorKernels kKernels{.product = product<false>,
                                 .add_product = product<true>,
                                 .scale = scale_tile,
                                 .scale_columns = scale_columns,
                                 .soft_cap = soft_cap,
                                 .exponentiate = exponentiate,
                                 .softmax_step = softmax_step,
                                 .softmax_gradient = softmax_gradient,
                                 .scale_rows_and_add = scale_rows_and_add,
                                 .dot_rows = dot_rows,
                                 .softmax_row = softmax_row,
                                 .weighted_sum = weighted_sum,
                                 .row_gradient = row_gradient,
                                 .scale_and_add = scale_and_add,
                                 .log_sum_exp = log_sum_exp,
                                 .exp_row = exp_row,
                                 .tanh_row = tanh_row,
                                 .sigmoid_row = sigmoid_row,
                                 .clip_and_scale = clip_and_scale,
                                 .replace_hidden = replace_hidden,
                                 .drop = drop,
                                 .widen_fp16 = convert<from_fp16>,
                                 .widen_bf16 = convert<from_bf16>,
                                 .narrow_fp16 = convert<to_fp16>,
                                 .narrow_bf16 = convert<to_bf16>,
                                 .widen_uint8 = convert<from_uint8>,
                                 .widen_e4m3 = convert<from_e4m3>,
                                 .dot_lines = dot_lines,
                                 .add_lines = add_lines,
                                 .wkv_forward = wkv_forward,
                                 .wkv_backward = wkv_backward};

}  // namespace
}  // namespace fastattn::cpu
