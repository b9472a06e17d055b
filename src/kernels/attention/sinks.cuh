#pragma once

#include "cuda/numeric.cuh"

namespace fastattn::attention {

// A row's lse, and the share of its weight that the keys keep, once a sink has joined them.
struct WithSink {
  float lse, share;
};

// The keys' own lse is peak + rest.
__device__ inline WithSink with_sink(float sink, float peak, float rest) {
  if (sink == -cuda::kInfinity) return {peak + rest, 1};
  const float lead = (sink - peak) - rest;
  return {(lead > 0 ? sink : peak + rest) + log1pf(expf(-fabsf(lead))), 1 / (1 + expf(lead))};
}

}  // namespace fastattn::attention
