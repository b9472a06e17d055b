// A Pointwise stage for eight channels of one row, where has_chunks() allows it.
#pragma once

#include "rwkv/members.cuh"

namespace fastattn::rwkv {

template <class T>
struct FinishedChunk {
  cuda::Chunk<T> base;
  cuda::Chunk<float> gate;
  T* out;
  float blank;
  bool live;

  // Starts the loads of all but the value, into a chunk of zeros.
  __device__ __forceinline__ void load(const Pointwise& p, uint32_t row, int c) {
    const auto b = static_cast<int>(row / p.batch.tokens),
               t = static_cast<int>(row % p.batch.tokens);
    const Member member = p.batch.member(b);
    live = t < member.length;
    blank = blank_value(member);
    out = static_cast<T*>(p.out.data) + p.out.offset(b, t, c);
    if (live && p.base.data != nullptr)
      base.load(static_cast<const T*>(p.base.data) + p.base.offset(b, t, c));
    const Tokens& gates = p.gate.tokens;
    if (live && gates.data != nullptr)
      gate.load(static_cast<const float*>(gates.data) + gates.offset(b, t, c));
  }

  // As result(), but with one branch for all eight.
  __device__ __forceinline__ void store(const Pointwise& p, cuda::Chunk<float> value) const {
    const auto change = [&](const auto& to) {
      value = cuda::Chunk<float>::of([&](int i) { return to(value.get(i), i); });
    };
    if (p.gate.tokens.data != nullptr)
      change([&](float x, int i) { return x * sigmoid(gate.get(i)); });
    if (p.squares) change([](float x, int) { return x * cuda::at_least_zero(x); });
    if (p.base.data != nullptr) change([&](float x, int i) { return base.get(i) + x; });
    if (p.scale != 1) change([&](float x, int) { return p.scale * x; });
    if (!live) change([&](float, int) { return blank; });
    cuda::Chunk<T>::of([&](int i) { return value.get(i); }).store(out);
  }
};

}  // namespace fastattn::rwkv
