// What RWKV's kernels share on the device.
#pragma once

#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"
#include "recurrence/cuda/slots.cuh"
#include "rwkv/cuda.h"

namespace fastattn::rwkv {

// Waits for the kernels before this one. See cuda.h for why a first kernel differs.
__device__ inline void join_stream(bool first) {
  if (!first) cuda::release_next_kernel();
  cuda::wait_for_previous_kernel();
  if (first) cuda::release_next_kernel();
}

// The block calls it for a faulty sequence.
static __device__ __noinline__ void record_if_first(const Batch& batch, int b,
                                                    const FaultSink& sink) {
  for (int other = 0; other <= b; ++other) {
    const Member member =
        batch.member(other, recurrence::shares_slot(batch.slots, batch.count, other));
    if (!member.faulty()) continue;
    if (other == b && threadIdx.x == 0) cuda::record_fault(sink, member.fault);
    return;
  }
}

// The verdict on sequence b in an operation's first kernel, whose whole block calls it. The one
// block that `leads` the sequence passes it on to later kernels, and records the first fault
// unless the sink is empty.
__device__ __forceinline__ Member admit(const Batch& batch, int b, bool leads,
                                        const FaultSink& sink) {
  const bool shares = recurrence::shares_slot(batch.slots, batch.count, b);
  const Member member = batch.member(b, shares);
  if (leads && threadIdx.x == 0 && batch.shared_slots != nullptr) batch.shared_slots[b] = shares;
  if (leads && member.faulty() && sink.record != nullptr) record_if_first(batch, b, sink);
  return member;
}

// What a token past the length gives.
__device__ inline float blank_value(const Member& member) {
  return member.faulty() ? nanf("") : 0.0F;
}

__device__ inline float element(const Tokens& tokens, int b, int t, int c) {
  return cuda::load_float(tokens.data, tokens.dtype, tokens.offset(b, t, c));
}

__device__ inline void set_element(const Tokens& tokens, int b, int t, int c, float value) {
  cuda::store_float(tokens.data, tokens.dtype, tokens.offset(b, t, c), value);
}

template <class T = float>
__device__ __forceinline__ float total(const Sums& sums, int b, int t, int c) {
  const T* part = static_cast<const T*>(sums.tokens.data) + sums.tokens.offset(b, t, c);
  if (sums.parts == 1) return *part;
  // Whole batches of loads, so that they are all in flight together.
  constexpr int kBatch = 16;
  float sum = 0;
#pragma unroll 1
  for (int first = 0; first < sums.parts; first += kBatch) {
    float values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i, part += sums.part_stride)
      values[i] = first + i < sums.parts ? static_cast<float>(*part) : 0.0F;
#pragma unroll
    for (const float value : values) sum += value;
  }
  return sum;
}

// Q - 128, for one byte of 16. The float32 pattern 0x4B000000 | Q is 2^23 + Q. The lane's index
// is never picked: it only keeps the pattern in a register, so that the selector needs none.
__device__ __forceinline__ float centred_weight(uint4 piece, int byte) {
  const uint32_t words[4] = {piece.x, piece.y, piece.z, piece.w};
  return __uint_as_float(
             __byte_perm(words[byte / 4], 0x4B000000 | cuda::lane_index(), 0x7650 | byte % 4)) -
         (0x1p23F + 128);
}

// One of a weight's scales, to be read by get(scales.dtype).
__device__ __forceinline__ cuda::AnyElement load_scale(const StridedMatrix& scales, int index,
                                                       bool exists) {
  return {scales.data, scales.dtype, scales.from(index, 0).offset, exists};
}

__device__ inline float sigmoid(float x) {
  return cuda::fast_reciprocal(1 + cuda::fast_exp2(-cuda::kLog2E * x));
}

__device__ __forceinline__ float activate(Activation activation, float x) {
  if (activation == Activation::kTanh) return tanhf(x);
  if (activation == Activation::kSigmoid) return sigmoid(x);
  return activation == Activation::kSquare ? x * cuda::at_least_zero(x) : x;
}

// For results of 16 bits, and with one branch for them all.
template <int kCount>
__device__ __forceinline__ void activate(Activation activation,
                                         cuda::Chunk<float> (&chunks)[kCount]) {
  const auto apply = [&](const auto& function) {
#pragma unroll
    for (auto& x : chunks) x = cuda::Chunk<float>::of([&](int i) { return function(x.get(i)); });
  };
  if (activation == Activation::kNone) return;
  if (activation == Activation::kSquare)
    return apply([](float x) { return activate(Activation::kSquare, x); });
  if (activation == Activation::kTanh) return apply([](float x) { return cuda::fast_tanh(x); });
  apply([](float x) { return sigmoid(x); });
}

__device__ __forceinline__ float mixture(const Norm& norm, float z, float before, float share) {
  const float weighed = norm.weighs_past ? before : z, other = norm.weighs_past ? z : before;
  return weighed * share + other * (1 - share);
}

// An output of a uint8 product, from its sum over Q - 128.
__device__ __forceinline__ float apply_terms(const Terms& terms, float sum, float rx, float mx) {
  return rx * fmaf(sum, terms.unit, 128.5F * terms.scaled_sum) + fmaf(mx, terms.sum, terms.offset);
}

__device__ __forceinline__ float result(const Pointwise& p, float base, float gate, float value) {
  if (p.gate.tokens.data != nullptr) value *= sigmoid(gate);

  return p.scale * (base + value);
}

// Writes one element of `out`. value() is called only if the token exists.
template <class Value>
__device__ __forceinline__ void finish_element(const Pointwise& p, const Member& member, int b,
                                               int t, int c, const Value& value) {
  if (t >= member.length) return set_element(p.out, b, t, c, blank_value(member));
  const float base = p.base.data != nullptr ? element(p.base, b, t, c) : 0.0F;
  const float gate = p.gate.tokens.data != nullptr ? total(p.gate, b, t, c) : 0.0F;
  set_element(p.out, b, t, c, result(p, base, gate, value()));
}

}  // namespace fastattn::rwkv
