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
  int64_t first_checkpoint;

  // As Work::checkpoint().
  [[nodiscard]] __device__ __forceinline__ int64_t checkpoint(uint32_t token, int heads) const {
    return first_checkpoint + int64_t{token / kChunk} * heads;
  }

  // The block calls it.
  __device__ __forceinline__ void locate(const BackwardProblem& p, const Work& work) {
    const int decay_bytes = p.decay_dtype == FASTATTN_DTYPE_FLOAT32 ? 4 : 2;
    const auto of = [&](const Rows& rows, int bytes = 2) {
      return Stream{static_cast<char*>(rows.data) + bytes * work.offset(rows, 0),
                    rows.token_stride};
    };
    if (thread_index() == 0) {
      *this = {of(p.r),
               of(p.k),
               of(p.v),
               of(p.log_decay, decay_bytes),
               of(p.a),
               of(p.b),
               of(p.y),
               of(p.dy),
               of(p.dr),
               of(p.dk),
               of(p.dv),
               of(p.dlog_decay, decay_bytes),
               of(p.da),
               of(p.db),
               work.checkpoint(0, kChunk, p.heads)};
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

// A chunk's readers r and a, its writers k and b, and its decays. WKV-6 has only the first pair.
template <class T, int kPairs, int kWidth>
struct Given {
  Tile<T, kWidth> readers[kPairs], writers[kPairs];
  union {
    Tile<T, kWidth> narrow;
    float wide[kChunk][kWidth + 4];  // the pitch spreads a Square's reads over the banks
  } log_decay;

  // Without kReads, r is left out.
  template <bool kReads>
  __device__ __forceinline__ void fetch(const Problem& problem, const Streams& from,
                                        Tokens tokens) {
    if (kReads) fetch_tile(readers[0], from.r, tokens);
    fetch_tile(writers[0], from.k, tokens);
    if constexpr (kPairs == 2) {
      fetch_tile(readers[1], from.a, tokens);
      fetch_tile(writers[1], from.b, tokens);
    }
    if (problem.decay_dtype != FASTATTN_DTYPE_FLOAT32)
      return fetch_tile(log_decay.narrow, from.log_decay, tokens);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = thread_index() / (kWidth / 4) + 8 * half,
                channel = thread_index() % (kWidth / 4) * 4;
      cuda::copy_async<16>(cuda::shared_address(&log_decay.wide[token][channel]),
                           tokens.at<float>(from.log_decay, token, channel),
                           tokens.has(token, channel));
    }
  }

  [[nodiscard]] __device__ __forceinline__ Square log_decays(const Problem& problem) const {
    Square d;
    if (problem.decay_dtype == FASTATTN_DTYPE_FLOAT32) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        d.x[i] = log_decay.wide[cuda::lane_column() + cuda::column_of(i)]
                               [own_channels<kWidth>() + cuda::lane_row() + 8 * cuda::half_of(i)];
      }
    } else {
      d = widened<T>(own_by_channel(log_decay.narrow));
    }
    return d;
  }
};

}  // namespace fastattn::recurrence
