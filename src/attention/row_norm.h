// What turns a row's scores into weights that sum to 1, however large the scores are.
//
// A row's keys have the log-sum-exp `peak * unit + rest`, where `peak` is one of its scores as a
// kernel holds them, and `unit` is whatever part of the scale has not been applied to those.
#pragma once

#include <fastattn/core.h>

#include <cmath>
#include <limits>

#include "core/portable.h"

namespace fastattn::attention {

inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// From this size on, the rounding of an fp32 exponent would show in weights of a 16-bit type.
inline constexpr float kLargeExponent = 1024;

// Whether backward must find the row's weights anew, in place of exp(score - lse).
FASTATTN_PORTABLE bool is_large(float lse, fastattn_dtype dtype) {
  const float size = fabsf(lse);
  return size >= (dtype == FASTATTN_DTYPE_FLOAT32 ? kLargeExponent / 8 : kLargeExponent) &&
         size <= std::numeric_limits<float>::max();
}

// A row's lse, and the share of its weight that the keys keep, once a sink has joined them.
struct WithSink {
  float lse, share;
};

FASTATTN_PORTABLE WithSink with_sink(float sink, float peak, float rest, float unit = 1) {
  const float keys = fmaf(peak, unit, rest);
  if (sink == kMinusInfinity) return {keys, 1};
  const float lead = fmaf(-peak, unit, sink) - rest;
  return {(lead > 0 ? sink : keys) + log1pf(expf(-fabsf(lead))), 1 / (1 + expf(lead))};
}

// A key's weight is exp((score - peak) * unit - rest).
struct RowNorm {
  float peak, rest;
  float sink_weight;
};

// For a row whose lse is taken as it is.
FASTATTN_PORTABLE RowNorm plain_norm(float lse, float sink) {
  return {lse, 0, expf(sink > lse ? 0 : sink - lse)};
}

// How far two computations of an lse may lie apart, relative to its size: from the same scores, and
// from products that different kernels have summed.
inline constexpr float kSameScores = 0x1p-21F, kOtherProducts = 0x1p-17F;

// For a large row, whose keys have `sum` = the sum of exp((score - peak) * unit). An lse that is
// above theirs by more than `tolerance` covers other keys too, as in ring attention. These then
// keep only their share of the weight.
FASTATTN_PORTABLE RowNorm renormalise(float lse, float sink, float peak, float sum, float tolerance,
                                      float unit = 1) {
  if (sum == 0) return {0, fabsf(lse), plain_norm(lse, sink).sink_weight};
  const float rest = logf(sum);
  if (lse - with_sink(sink, peak, rest, unit).lse > tolerance * fabsf(lse))
    return {peak, fmaf(-peak, unit, lse), plain_norm(lse, sink).sink_weight};
  const float above_peak = fmaf(-peak, unit, sink);
  return {peak, with_sink(above_peak, 0, rest).lse, 1 / (1 + expf(rest - above_peak))};
}

}  // namespace fastattn::attention
