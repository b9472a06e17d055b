// The dropout mask, defined once for every backend.
//
// One Philox call decides 16 elements, with eight bits each. Those alone would round the rate to
// 1/256, so each call also rounds the threshold up or down at random, which makes the rate exact.
#pragma once

#include <fastattn/core.h>

#include <cstdint>

#include "core/portable.h"

#ifdef __CUDACC__
#include <curand_philox4x32_x.h>
#endif

#ifdef __CUDACC__
#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/warp.cuh"
#endif

namespace fastattn {

struct PhiloxKey {
  uint32_t low, high;
};

struct PhiloxBlock {
  uint32_t word[4];
};

// Philox4x32-10 (Salmon et al., 2011).
FASTATTN_PORTABLE PhiloxBlock philox(PhiloxBlock counter, PhiloxKey key) {
  auto& c = counter.word;
#ifdef __CUDA_ARCH__
  const uint4 bits = curand_Philox4x32_10({c[0], c[1], c[2], c[3]}, {key.low, key.high});
  return {{bits.x, bits.y, bits.z, bits.w}};
#else
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * c[0], second = uint64_t{0xCD9E8D57} * c[2];
    counter = {{static_cast<uint32_t>(second >> 32) ^ c[1] ^ key.low, static_cast<uint32_t>(second),
                static_cast<uint32_t>(first >> 32) ^ c[3] ^ key.high,
                static_cast<uint32_t>(first)}};
    key = {key.low + 0x9E3779B9, key.high + 0xBB67AE85};
  }
  return counter;
#endif
}

#ifdef __CUDACC__
// The key of each round, for a loop that has uniform registers to keep them in.
struct RoundKeys {
  PhiloxKey round[10];

  // By a whole warp.
  __device__ __forceinline__ explicit RoundKeys(PhiloxKey key) {
#pragma unroll
    for (PhiloxKey& own : round) {
      own = {static_cast<uint32_t>(cuda::uniform(key.low)),
             static_cast<uint32_t>(cuda::uniform(key.high))};
      key = {key.low + 0x9E3779B9, key.high + 0xBB67AE85};
    }
  }
};

__device__ __forceinline__ PhiloxBlock philox(PhiloxBlock counter, const RoundKeys& keys) {
  uint4 bits{counter.word[0], counter.word[1], counter.word[2], counter.word[3]};
#pragma unroll
  for (const PhiloxKey& key : keys.round) bits = _philox4x32round(bits, {key.low, key.high});
  return {{bits.x, bits.y, bits.z, bits.w}};
}
#endif

// Bit by bit.
FASTATTN_PORTABLE uint32_t majority(uint32_t a, uint32_t b, uint32_t c) {
#ifdef __CUDA_ARCH__
  return cuda::majority(a, b, c);
#else
  return (a & b) | (a & c) | (b & c);
#endif
}

struct Dropout {
  fastattn_rng rng;
  bool enabled;
  float keep_scale;  // 1 / (1 - p), and 0 at p = 1
  // 256 (1 - p) = level + fraction / 2^32. Word i has the level's bit i all over its low nibbles,
  // and bit i + 4 in its high ones. A level of 256 is 255 and a certain carry.
  uint32_t level[4], least_carry, fraction;
  double wide_keep_scale;
  PhiloxKey known_key;  // key(), if the rng has no pointers

  // Seed and offset become one key, which leaves the whole counter for coordinates. This reads
  // the rng's pointers, so call it on the context's device.
  [[nodiscard]] FASTATTN_PORTABLE PhiloxKey key() const {
    return rng.seed_pointer == nullptr && rng.offset_pointer == nullptr ? known_key
                                                                        : derive_key(rng);
  }
  static FASTATTN_PORTABLE PhiloxKey derive_key(const fastattn_rng& rng) {
    const uint64_t seed = rng.seed + (rng.seed_pointer != nullptr ? *rng.seed_pointer : 0);
    const uint64_t offset = rng.offset + (rng.offset_pointer != nullptr ? *rng.offset_pointer : 0);
    const PhiloxBlock bits =
        philox({{static_cast<uint32_t>(offset), static_cast<uint32_t>(offset >> 32), 0, 0}},
               {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)});
    return {bits.word[0], bits.word[1]};
  }

  // Sixteen decisions, in the high nibbles: 1 for "keep". The low nibbles mean nothing.
  //
  // An element is kept if its number plus the level carries out of eight bits. The numbers lie
  // across the words as the level does, so one operation takes all the sums through one place.
  template <class Key>
  [[nodiscard]] FASTATTN_PORTABLE uint32_t decide_packed(const Key& key,
                                                         PhiloxBlock counter) const {
    const PhiloxBlock bits = philox(counter, key);
    // No number has two neighbouring bits of a word, so each is independent of this.
    const uint32_t dither = bits.word[0] ^ (bits.word[1] << 1 | bits.word[1] >> 31);
    const auto add_nibbles = [&](uint32_t carry) {
      for (int i = 0; i < 4; ++i) carry = majority(bits.word[i], level[i], carry);
      return carry;
    };
    return add_nibbles(add_nibbles(dither < fraction ? 0xFFFFFFFF : least_carry) << 4);
  }

  // The same, each as the top bit of a byte whose other bits mean nothing.
  [[nodiscard]] FASTATTN_PORTABLE PhiloxBlock decide(PhiloxKey key, PhiloxBlock counter) const {
    const uint32_t packed = decide_packed(key, counter);
    return {{packed, packed << 1, packed << 2, packed << 3}};
  }
};

// For masks over a flat index: the call that decides elements 16 n to 16 n + 15, in byte order.
FASTATTN_PORTABLE PhiloxBlock flat_counter(uint64_t n) {
  return {{static_cast<uint32_t>(n), static_cast<uint32_t>(n >> 32), 0, 0xFFFFFFFF}};
}

// A call's sixteen decisions as bits 0 to 15, in byte order.
FASTATTN_PORTABLE uint32_t decision_bits(const PhiloxBlock& decisions) {
  uint32_t bits = 0;
  for (int word = 0; word < 4; ++word) {
    // The product gathers the four top bits in its own top four.
    bits |= (decisions.word[word] & 0x80808080) * 0x00204081 >> 28 << 4 * word;
  }
  return bits;
}

// Checks the rate and the rng's pointers.
Dropout make_dropout(double p, const fastattn_rng& rng);

}  // namespace fastattn
