// The kernels that RWKV-7's blocks add to those of RWKV-4.
#pragma once

#include "rwkv/blocks7/problem.h"
#include "rwkv/cuda.h"

namespace fastattn::rwkv {

// The first kernel for a ragged batch of T rows. The later ones see each row as a padded sequence
// of one token, whose length is 1, or 0 outside the sequences, or -1 in a faulty one.
struct Placing {
  recurrence::Batch batch;
  ShiftSite* sites;      // [T + B]
  int32_t* row_lengths;  // [T]
  bool records_fault;
};

void launch_placing(const Placing& stage, const Launch& launch);

constexpr Activation activation_of_pair(int pair) {
  if (pair == kDecayPair) return Activation::kTanh;
  return pair == kGatePair ? Activation::kSigmoid : Activation::kNone;
}

// Indices of att7's products. The pairs' follow these.
inline constexpr int kFirstPair = 3;
static_assert(kFirstPair + kPairs == kMostProducts && kMixV + 1 == kFirstPair);

// From the products of att7 to the input of its last one.
struct TimeMixing {
  Batch batch;
  int32_t heads, size;
  int64_t pitch;  // of `gated`, the sums and the streams
  Strided<const float> biases[kPairs], k_k, k_a, ln_x_weight, ln_x_bias;
  StridedMatrix r_k;
  Tokens v_first, v_first_out;
  StridedMatrix gated;
};

// The products in float32, each [parts][rows][pitch]. An absent pair has no parts.
struct ProductSums {
  const float* data[kMostProducts];
  int32_t parts[kMostProducts];
};

// One token of each sequence, in a single kernel.
void launch_step(const TimeMixing& stage, const ProductSums& sums, const recurrence::States& in,
                 const recurrence::States& out, const Launch& launch);

// What goes into WKV-7 and comes out of it, in the plan's type. Most of it replaces the products.
struct Streams {
  void* products[kMostProducts];
  void *a, *y;
  float* bonus;  // [rows][H]: the sum of r * k * r_k

  [[nodiscard]] FASTATTN_PORTABLE void* r() const { return products[kMixR]; }
  [[nodiscard]] FASTATTN_PORTABLE void* k() const { return products[kMixK]; }
  [[nodiscard]] FASTATTN_PORTABLE void* v() const { return products[kMixV]; }
  [[nodiscard]] FASTATTN_PORTABLE void* log_decay() const {
    return products[kFirstPair + kDecayPair];
  }
  [[nodiscard]] FASTATTN_PORTABLE void* b() const { return products[kFirstPair + kRatePair]; }
};

void launch_before_wkv(const TimeMixing& stage, const Streams& streams, const Launch& launch);
void launch_after_wkv(const TimeMixing& stage, const Streams& streams, const Launch& launch);

}  // namespace fastattn::rwkv
