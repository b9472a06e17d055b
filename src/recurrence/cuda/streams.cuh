// Moving a chunk's tiles from and to global memory.
#pragma once

#include "recurrence/cuda/squares.cuh"

namespace fastattn::recurrence {

// One head's rows, from a block's first token.
struct alignas(16) Stream {
  void* data;
  int64_t stride;
};

// In shared memory: registers cannot hold them all, and working them out anew is slow.
struct Streams {
  Stream r, k, v, log_decay, a, b, y, dy, dr, dk, dv, dlog_decay, da, db;

  // The block calls it.
  __device__ __forceinline__ void locate(const BackwardProblem& p, const Work& work) {
    const int decay_bytes = p.decay_dtype == FASTATTN_DTYPE_FLOAT32 ? 4 : 2;
    const auto of = [&](const Rows& rows, int bytes = 2) {
      return Stream{static_cast<char*>(rows.data) + bytes * work.offset(rows, 0),
                    rows.token_stride};
    };
    if (thread_index() == 0) {
      *this = {of(p.r),  of(p.k),  of(p.v),  of(p.log_decay, decay_bytes),
               of(p.a),  of(p.b),  of(p.y),  of(p.dy),
               of(p.dr), of(p.dk), of(p.dv), of(p.dlog_decay, decay_bytes),
               of(p.da), of(p.db)};
    }
    __syncthreads();
  }
};

// Of a block's `length` tokens, with `size` channels each, those from `first`.
struct Tokens {
  int first, length, size;

  [[nodiscard]] __device__ __forceinline__ bool has(int token, int channel) const {
    return first + token < length && channel < size;
  }
  template <class T>
  [[nodiscard]] __device__ __forceinline__ T* at(Stream stream, int token, int channel) const {
    return static_cast<T*>(stream.data) + channel +
           stream.stride * static_cast<uint32_t>(first + token);
  }
};

// A thread moves eight elements of a tile.
template <int kWidth>
struct Piece {
  int token = static_cast<int>(threadIdx.x / (kWidth / 8));
  int channel = static_cast<int>(threadIdx.x % (kWidth / 8) * 8);
};
template <class T, int kWidth>
__device__ __forceinline__ uint32_t piece_of(const Tile<T, kWidth>& tile) {
  const auto [token, channel] = Piece<kWidth>{};
  return tile.address(0, channel & 64, tile.offset(token, channel & 63));
}

template <class T, int kWidth>
__device__ __forceinline__ void fetch_tile(Tile<T, kWidth>& tile, Stream stream, Tokens tokens) {
  const auto [token, channel] = Piece<kWidth>{};
  cuda::copy_async<16>(piece_of(tile), tokens.at<uint16_t>(stream, token, channel),
                       tokens.has(token, channel));
}

template <class T, int kWidth>
__device__ __forceinline__ void flush_tile(const Tile<T, kWidth>& tile, Stream stream,
                                           Tokens tokens) {
  const auto [token, channel] = Piece<kWidth>{};
  const uint4 piece = cuda::load_shared_16(piece_of(tile));
  auto* to = reinterpret_cast<uint4*>(tokens.at<uint16_t>(stream, token, channel));
  if (tokens.has(token, channel)) cuda::store_global(to, piece);
}

}  // namespace fastattn::recurrence
