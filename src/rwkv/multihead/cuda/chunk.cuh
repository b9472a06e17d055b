// The part of a chunk that does not depend on the state, which forward and backward share.
//
// A token reads the state with r (and a), and writes to it with k (and b). With M[t, j] the dot
// product of t's reader and an earlier j's writer, decayed over the tokens between them:
//
//   U = (I - Mab)^-1 . (A . S' + Mak . V);   Y = R . S' + Mrk . V + Mrb . U
//   S = S . diag(P) + V' . K + U' . B
//
// where R and A are decayed from the chunk's start, and K and B to its end. Dividing by a running
// product of decays would overflow, so M is built in levels. A pair's level is the highest bit in
// which t and j differ: they lie in the upper and lower half of one aligned group, and each is
// decayed to that group's middle. Every factor is then a product of decays, and at most 1.
//
// A block has four warps. In the first phase a warp has 16 keys, and later 16 values. Both are
// held as [channel, token].
#pragma once

#include "cuda/chunk.cuh"
#include "cuda/mma.cuh"
#include "cuda/transpose.cuh"
#include "rwkv/multihead/cuda/passes.h"
#include "rwkv/multihead/cuda/work.cuh"

namespace fastattn::rwkv::multihead {

inline constexpr int kChunkThreads = 128, kLevels = 4;

using cuda::Block;
using Square = cuda::Fragment<16>;
using Tile = cuda::Tile<kChunk, kWidth>;  // [token, channel]

// The pairs of a reader and a writer: (r, k), and in WKV-7 also (a, b).
template <int kVersion>
inline constexpr int kPairsOf = kVersion == 7 ? 2 : 1;

// The first columns of the matrices in Chunk::matrices. kInverse is (I - Mab)^-1 - I, and kSolved
// is (I - Mab)^-1 . Mak.
enum Matrix : uint8_t { kRk = 0, kRb = 16, kInverse = 32, kSolved = 48 };

// ---- Squares and blocks ----

template <class T>
__device__ __forceinline__ Block rounded(const Square& square) {
  return cuda::pack<T>(square).block[0];
}

template <class T>
__device__ __forceinline__ Square widened(const Block& block) {
  Square square;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 pair = cuda::unpack_pair<T>(block.x[i]);
    square.x[2 * i] = pair.x, square.x[2 * i + 1] = pair.y;
  }
  return square;
}

// sum += left . right'
template <class T>
__device__ __forceinline__ void add_product(float* sum, const Block& left, const Block& right) {
  cuda::mma_block<T, T>(sum, left, cuda::across_first(right));
}

// Sixteen of a tile's columns, as they are stored or transposed.
__device__ __forceinline__ Block by_token(const Tile& tile, int column) {
  return cuda::load_left<cuda::Sum::kAlongRows>(tile, 0, column);
}
__device__ __forceinline__ Block by_channel(const Tile& tile, int column) {
  return cuda::load_left<cuda::Sum::kDownRows>(tile, column, 0);
}

// sum += left . (those columns, summed over the channels)', or summed over the tokens.
template <class T>
__device__ __forceinline__ void add_over_channels(float* sum, const Block& left, const Tile& tile,
                                                  int column) {
  cuda::mma_block<T, T>(sum, left, cuda::load_right<cuda::Sum::kAlongRows>(tile, 0, column));
}
template <class T>
__device__ __forceinline__ void add_over_tokens(float* sum, const Block& left, const Tile& tile,
                                                int column) {
  cuda::mma_block<T, T>(sum, left, cuda::load_right<cuda::Sum::kDownRows>(tile, column, 0));
}

__device__ __forceinline__ int own_channels() { return thread_index() / 32 * 16; }

__device__ __forceinline__ void store_by_channel(Tile& tile, const Block& block) {
  cuda::store_transposed(tile, own_channels(), block, [](int token) { return token; });
}

// ---- Global memory ----

template <class T>
__device__ __forceinline__ cuda::GlobalTile<T> tokens_from(const Rows& rows, const Work& work,
                                                           int first, int size) {
  return {static_cast<T*>(rows.data) + work.offset(rows, first), rows.token_stride,
          work.length - first, size};
}

__device__ __forceinline__ void fetch_tile(Tile& tile, const Rows& rows, const Work& work,
                                           int first, int size) {
  cuda::load_tile_async<kChunkThreads>(tile, tokens_from<uint16_t>(rows, work, first, size));
}

// The thread's eight elements of a tile: its token is thread / 8.
__device__ __forceinline__ uint4 own_piece(const Tile& tile) {
  return cuda::load_shared_16(
      tile.address(0, 0, Tile::offset(thread_index() / 8, thread_index() % 8 * 8)));
}

__device__ __forceinline__ void flush_tile(const Tile& tile, const Rows& rows, const Work& work,
                                           int first, int size) {
  const auto to = tokens_from<uint16_t>(rows, work, first, size)
                      .from(thread_index() / 8, thread_index() % 8 * 8);
  const uint4 piece = own_piece(tile);
  if (to.rows > 0 && to.columns > 0) cuda::store_global(reinterpret_cast<uint4*>(to.data), piece);
}

// ---- Levels ----

// Whether the token of a Square's element i is in the upper half of its group.
__device__ __forceinline__ bool is_upper(int level, int i) {
  if (level == 0) return i % 2 != 0;
  return level == 3 ? i >= 4 : (cuda::lane_index() & level) != 0;
}

// A level's tile has its lower tokens in rows 0 to 7, and its upper ones in rows 8 to 15. Those
// are turned by four rows, which keeps the stores free of bank conflicts.
__device__ __forceinline__ int level_row(int level, int token) {
  const int rank = token >> (level + 1) << level | (token & ((1 << level) - 1));
  return (token >> level & 1) != 0 ? rank ^ 12 : rank;
}
__device__ __forceinline__ int level_token(int level, int row) {
  const int rank = row >= 8 ? row ^ 12 : row;
  return rank >> level << (level + 1) | row / 8 << level | (rank & ((1 << level) - 1));
}

// A warp's keys. Each level has the upper tokens' readers and the lower tokens' writers.
template <int kPairs>
struct Keys {
  Block r, writers[kPairs];  // as given
  Block levels[kLevels][kPairs];
  Square other_half[kLevels];  // the product of the decays in the other half of the token's group
  float total[2];              // P

  [[nodiscard]] __device__ __forceinline__ float decay(int i) const {
    return other_half[0].x[i ^ 1];
  }
};

template <class T, int kVersion>
struct Chunk {
  static constexpr int kPairs = kPairsOf<kVersion>;

  // As given. They are free again after decay_keys() and a barrier.
  Tile given_readers[kPairs], given_writers[kPairs];
  union {
    Tile narrow;
    float wide[kChunk][kWidth + 4];  // the pitch spreads a Square's reads over the banks
  } log_decay;

  Tile levels[kLevels][kPairs];
  Tile readers[kPairs], writers[kPairs];  // R and A; K and B
  Tile matrices;
  alignas(16) float system[kChunk][2 * kChunk + 4];  // Mab, then Mak
  alignas(16) float total[kWidth];
  alignas(16) float bonus[kWidth];

  // The upper triangles stay zero from here on. A barrier must follow.
  __device__ __forceinline__ void start(const Problem& problem, const Work& work) {
    reinterpret_cast<uint4*>(matrices.elements)[thread_index()] = {};
    for (int i = thread_index(); i < static_cast<int>(sizeof(system) / 4); i += kChunkThreads)
      (&system[0][0])[i] = 0;
    if (kVersion == 6 && thread_index() < kWidth)
      bonus[thread_index()] = bonus_of(problem, work.head, thread_index());
  }

  template <bool kReads>
  __device__ __forceinline__ void fetch(const Problem& problem, const Work& work, int first) {
    const int size = problem.size;
    if (kReads) fetch_tile(given_readers[0], problem.r, work, first, size);
    fetch_tile(given_writers[0], problem.k, work, first, size);
    if constexpr (kVersion == 7) {
      fetch_tile(given_readers[1], problem.a, work, first, size);
      fetch_tile(given_writers[1], problem.b, work, first, size);
    }
    if (problem.decay_dtype != FASTATTN_DTYPE_FLOAT32)
      return fetch_tile(log_decay.narrow, problem.log_decay, work, first, size);
    const auto source = tokens_from<float>(problem.log_decay, work, first, size);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = thread_index() / 16 + 8 * half, channel = thread_index() % 16 * 4;
      const auto own = source.from(token, channel);
      cuda::copy_async<16>(cuda::shared_address(&log_decay.wide[token][channel]), own.data,
                           own.rows > 0 && own.columns > 0);
    }
  }

  [[nodiscard]] __device__ __forceinline__ Square decays(const Problem& problem) const {
    Square d;
    if (problem.decay_dtype == FASTATTN_DTYPE_FLOAT32) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        d.x[i] = log_decay.wide[cuda::lane_column() + cuda::column_of(i)]
                               [own_channels() + cuda::lane_row() + 8 * cuda::half_of(i)];
      }
    } else {
      d = widened<T>(by_channel(log_decay.narrow, own_channels()));
    }
#pragma unroll
    for (float& x : d.x) x = cuda::fast_exp2(x * cuda::kLog2E);
    return d;
  }

  // Fills the levels, the readers, the writers and the total. Without kReads, r is left out.
  template <bool kReads>
  __device__ __forceinline__ Keys<kPairs> decay_keys(const Problem& problem) {
    Keys<kPairs> keys;
    const Square d = decays(problem);
#pragma unroll
    for (int i = 0; i < 8; ++i) keys.other_half[0].x[i] = d.x[i ^ 1];
    float own[4];  // the product over the groups of elements 2m and 2m + 1
#pragma unroll
    for (int m = 0; m < 4; ++m) own[m] = d.x[2 * m] * d.x[2 * m + 1];
#pragma unroll
    for (int level = 1; level < kLevels; ++level) {
      auto& other = keys.other_half[level].x;
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        other[2 * m] = other[2 * m + 1] =
            level == 3 ? own[m ^ 2] : __shfl_xor_sync(cuda::kAllLanes, own[m], level);
      }
#pragma unroll
      for (int m = 0; m < 4; ++m) own[m] *= other[2 * m];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      keys.total[half] = own[half];
      if (cuda::lane_column() == 0) total[own_channels() + cuda::lane_row() + 8 * half] = own[half];
    }

#pragma unroll
    for (int p = 0; p < kPairs; ++p) {
      const bool reads = kReads || p > 0;
      const Block given = reads ? by_channel(given_readers[p], own_channels()) : Block{};
      keys.writers[p] = by_channel(given_writers[p], own_channels());
      Square reader = widened<T>(given), writer = widened<T>(keys.writers[p]);
      if (p == 0) keys.r = given;
      if (p == 0 && kVersion == 7 && kReads) {  // this r reads after its own token's decay
#pragma unroll
        for (int i = 0; i < 8; ++i) reader.x[i] *= d.x[i];
      }
#pragma unroll
      for (int level = 0; level < kLevels; ++level) {
        Square chosen;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const bool upper = is_upper(level, i);
          const float factor = keys.other_half[level].x[i];
          chosen.x[i] = upper ? reader.x[i] : writer.x[i];
          if (reads) reader.x[i] *= upper ? factor : 1.0F;
          writer.x[i] *= upper ? 1.0F : factor;
        }
        keys.levels[level][p] = rounded<T>(chosen);
        if (kReads || kVersion == 7) {
          cuda::store_transposed(levels[level][p], own_channels(), keys.levels[level][p],
                                 [&](int token) { return level_row(level, token); });
        }
      }
      if (reads) store_by_channel(readers[p], rounded<T>(reader));
      store_by_channel(writers[p], rounded<T>(writer));
    }
    if (kReads) fill_diagonals();
    return keys;
  }

  // Completes the matrices. The block calls it after a barrier, and it ends in one. `turn` spreads
  // the one warp's task over the warps.
  template <bool kReads>
  __device__ __forceinline__ void fill_matrices(int turn) {
    if (!kReads && kVersion == 6) return;
    fill_level<kReads>(thread_index() / 32);
    __syncthreads();
    if constexpr (kVersion == 7) {
      if (thread_index() / 32 == turn % 4) solve();
      __syncthreads();
    }
  }

 private:
  __device__ __forceinline__ void set(int token, int column, float value) {
    reinterpret_cast<T*>(matrices.elements)[Tile::offset(token, column) / 2] = value;
  }

  // What a token reads of its own write.
  __device__ __forceinline__ void fill_diagonals() {
    const auto piece = [](const Tile& tile) {
      const uint4 words = own_piece(tile);
      return cuda::Chunk<T>{{words.x, words.y, words.z, words.w}};
    };
    const cuda::Chunk<T> r = piece(given_readers[0]);
#pragma unroll
    for (int p = 0; p < kPairs; ++p) {
      const cuda::Chunk<T> writer = piece(given_writers[p]);
      float sum = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float weight = kVersion == 6 ? bonus[thread_index() % 8 * 8 + i] : 1.0F;
        sum = fmaf(r.get(i) * weight, writer.get(i), sum);
      }
      sum = cuda::lanes_sum<8>(sum);
      if (thread_index() % 8 == 0) set(thread_index() / 8, p * kChunk + thread_index() / 8, sum);
    }
  }

  // One product has the level's part of every matrix: rows r then a, and columns k then b.
  template <bool kReads>
  __device__ __forceinline__ void fill_level(int level) {
    float sums[kPairs][4]{};
#pragma unroll
    for (int channel = 0; channel < kWidth; channel += 16) {
      Block blocks[2]{};
#pragma unroll
      for (int p = 0; p < kPairs; ++p) blocks[p] = by_token(levels[level][p], channel);
      const Block upper{{blocks[0].x[1], blocks[1].x[1], blocks[0].x[3], blocks[1].x[3]}};
#pragma unroll
      for (int p = 0; p < kPairs; ++p) {
        const uint32_t lower[2] = {blocks[p].x[0], blocks[p].x[2]};
        cuda::mma<T>(sums[p], upper, lower);
      }
    }
    const int reader = level_token(level, 8 + cuda::lane_row());
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const int writer = level_token(level, cuda::lane_column() + e);
      if ((reader ^ writer) >> level != 1) continue;
#pragma unroll
      for (int p = 0; p < kPairs; ++p) {
        if (kReads) set(reader, p * kChunk + writer, sums[p][e]);
        if (kVersion == 7) system[reader][(1 - p) * kChunk + writer] = sums[p][2 + e];
      }
    }
  }

  // Forward substitution in float32, with a lane for each column of Mab and Mak.
  __device__ __forceinline__ void solve() {
    float x[kChunk];
    x[0] = 0;
#pragma unroll
    for (int t = 1; t < kChunk; ++t) {
      x[t] = system[t][cuda::lane_index()];
#pragma unroll
      for (int j = 1; j < t; ++j) x[t] = fmaf(system[t][j], x[j], x[t]);
    }
#pragma unroll
    for (int t = 1; t < kChunk; ++t) set(t, kInverse + cuda::lane_index(), x[t]);
  }
};

}  // namespace fastattn::rwkv::multihead
