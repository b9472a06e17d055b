// How the GPU stores a token in a row of a page. A writer cuts the token into items(), each of
// which one thread passes to write().
#pragma once

#include <algorithm>
#include <cstdint>

#include "attention/cache/append.h"
#include "attention/rotary/piece.cuh"
#include "cuda/ptx/float8.cuh"

namespace fastattn::attention {

// Keeps the bits. An item is a unit of k and one of v, and the problem's strides and head sizes
// count units.
template <class Unit>
struct Copier {
  static FASTATTN_PORTABLE int width(const CacheAppendProblem& p) {
    return std::max(p.k.head_dim, p.v.head_dim);
  }
  static FASTATTN_PORTABLE int64_t items(const CacheAppendProblem& p) {
    return int64_t{p.kv_heads} * width(p);
  }

  static __device__ __forceinline__ void write(const CacheAppendProblem& p, int token, int page,
                                               int row, int64_t item) {
    const auto head = static_cast<int>(item / width(p)), d = static_cast<int>(item % width(p));
    const bool has_k = d < p.k.head_dim, has_v = d < p.v.head_dim;
    Unit k{}, v{};
    if (has_k) k = p.k.tokens.row<Unit>(0, token, head)[d * p.k.tokens.feature_stride];
    if (has_v) v = p.v.tokens.row<Unit>(0, token, head)[d * p.v.tokens.feature_stride];
    if (has_k) p.k.cache.row<Unit>(page, row, head)[d * p.k.cache.feature_stride] = k;
    if (has_v) p.v.cache.row<Unit>(page, row, head)[d * p.v.cache.feature_stride] = v;
  }
};

// Rotates k, or rounds to FP8, or both. An item is a piece of a head, and k's come before v's.
template <class T, int kWidth>
struct Converter {
  static FASTATTN_PORTABLE int64_t items(const CacheAppendProblem& p, const CacheCopy& copy) {
    return int64_t{p.kv_heads} * piece_count<kWidth>(copy.head_dim);
  }
  static FASTATTN_PORTABLE int64_t items(const CacheAppendProblem& p) {
    return items(p, p.k) + items(p, p.v);
  }

  static __device__ __forceinline__ void write(const CacheAppendProblem& p, int token, int page,
                                               int row, int64_t item) {
    const bool is_key = item < items(p, p.k);
    if (!is_key) item -= items(p, p.k);
    const CacheCopy& copy = is_key ? p.k : p.v;
    const Rotation& rotation = p.rotation;
    const int pieces = piece_count<kWidth>(copy.head_dim);
    const auto head = static_cast<int>(item / pieces), index = static_cast<int>(item % pieces);
    const PiecePlace<kWidth> place(index, is_key ? rotation.pairs : 0, rotation.interleaved,
                                   copy.head_dim);
    const float scale = copy.scale_of(head);
    Piece<T, kWidth> piece;
    piece.load(copy.tokens.row<T>(0, token, head), copy.tokens.feature_stride, place);
    if (place.rotated) {
      piece.rotate({rotation, rotation.positions[token], index}, rotation.interleaved);
    }
    if (!p.float8_cache) {
      piece.store(copy.cache.row<T>(page, row, head), copy.cache.feature_stride, place);
      return;
    }
    const Piece<uint8_t, kWidth> bytes{quantize(piece.first, scale), quantize(piece.second, scale)};
    bytes.store(copy.cache.row<uint8_t>(page, row, head), copy.cache.feature_stride, place);
  }

 private:
  static __device__ __forceinline__ cuda::Packet<uint8_t, kWidth> quantize(
      const cuda::Packet<T, kWidth>& run, float scale) {
    return cuda::Packet<uint8_t, kWidth>::of(
        [&](int i) { return cuda::float_to_float8(__fdiv_rn(run.get(i), scale)); });
  }
};

}  // namespace fastattn::attention
