// What the kernels share, above all those that take one chunk in each block. There a warp has 16
// of its tokens, as rows.
#pragma once

#include "cuda/ptx/chunk.cuh"
#include "recurrence/cuda/squares.cuh"
#include "recurrence/delta/chunked/passes.h"

namespace fastattn::recurrence::delta {

struct Place {
  int sequence, start, length;  // rows of the token axis; there is no chunk unless length > 0
  int before, left;             // the sequence's tokens before the chunk, and from its start on

  template <class T>
  [[nodiscard]] __device__ __forceinline__ T* row(const Rows& rows, int token, int head) const {
    return rows.row<T>(sequence, start + token, head);
  }
  [[nodiscard]] __device__ __forceinline__ int64_t offset(const Rows& rows, int token,
                                                          int head) const {
    return rows.offset(sequence, start + token, head);
  }
};

// The units are in the order of Work::checkpoint().
__device__ __forceinline__ int first_unit(const Division& division, int sequence) {
  return position_of(division, sequence) / kTokens + sequence;
}

__device__ __forceinline__ Place chunk_at(const Division& division, int sequence, int index) {
  const Member member = member_of(division, sequence);
  const int first = index * kTokens, left = first < 0 ? 0 : member.length - first;
  return {sequence, member.start + first, min(left, kTokens), first, left};
}

__device__ __forceinline__ Place find_chunk(const Division& division, int unit) {
  int sequence = 0;
  for (int end = division.batch.count; end - sequence > 1;) {
    const int middle = (sequence + end) / 2;
    (first_unit(division, middle) <= unit ? sequence : end) = middle;
  }
  return chunk_at(division, sequence, unit - first_unit(division, sequence));
}

// The first threads start to copy it.
template <class Object>
__device__ __forceinline__ void fetch_small(Object& to, const Object& from) {
  if (thread_index() >= static_cast<int>(sizeof(Object) / 16)) return;
  cuda::copy_async<16>(cuda::shared_address(&to) + 16 * thread_index(),
                       reinterpret_cast<const uint4*>(&from) + thread_index(), true);
}

// The first kThreads bring them to L2.
template <int kThreads>
__device__ __forceinline__ void prefetch_bytes(const void* data, int bytes) {
#pragma unroll 1
  for (int at = 128 * thread_index(); at < bytes; at += 128 * kThreads)
    cuda::prefetch_to_l2(static_cast<const char*>(data) + at);
}

// The block brings one head's rows of `size` elements to L2.
__device__ __forceinline__ void prefetch_rows(const Rows& rows, int element_bytes, int size,
                                              const Place& place, int head) {
  const int token = thread_index() % kTokens, step = static_cast<int>(blockDim.x) / kTokens * 128;
  const int bytes = token < place.length ? element_bytes * size : 0;
  const char* row = static_cast<char*>(rows.data) + element_bytes * place.offset(rows, token, head);
#pragma unroll 1
  for (int at = thread_index() / kTokens * 128; at < bytes; at += step)
    cuda::prefetch_to_l2(row + at);
}
__device__ __forceinline__ void prefetch_decays(const DeltaProblem& p, const Place& place,
                                                int head) {
  prefetch_rows(p.log_decay, p.decay_dtype == FASTATTN_DTYPE_FLOAT32 ? 4 : 2, p.decay_size(), place,
                head);
}

// Of a Square's element i, in row or column `block` of the chunk's blocks.
__device__ __forceinline__ int row_token(int block, int i) {
  return 16 * block + cuda::lane_row() + 8 * cuda::half_of(i);
}
__device__ __forceinline__ int column_token(int block, int i) {
  return 16 * block + cuda::lane_column() + cuda::column_of(i);
}
__device__ __forceinline__ bool is_diagonal(int i) { return row_token(0, i) == column_token(0, i); }

// The norm of the key of j, and a decay per head from j to t, or 0 if t comes first. The block is
// `apart` from the diagonal.
template <bool kPerChannel>
__device__ __forceinline__ Square pair_weights(const Gauges& gauges, int row, int apart) {
  Square weights;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int t = row_token(row, i), j = column_token(row - apart, i);
    float weight = gauges.key[j];
    if constexpr (!kPerChannel) {
      weight *= cuda::fast_exp2((gauges.whole[t] - gauges.whole[j]) +
                                (gauges.fraction[t] - gauges.fraction[j]));
    }
    weights.x[i] = apart > 0 || j <= t ? weight : 0;
  }
  return weights;
}

// get(piece), for each piece of an operand.
template <bool kFine, class Get>
__device__ __forceinline__ auto pieces(const Get& get) {
  if constexpr (kFine) {
    return FineBlock{get(0), get(1)};
  } else {
    return get(0);
  }
}

// put(piece, block), likewise.
template <class Put>
__device__ __forceinline__ void put_pieces(const Block& block, const Put& put) {
  put(0, block);
}
template <class Put>
__device__ __forceinline__ void put_pieces(const FineBlock& fine, const Put& put) {
  put(0, fine.high);
  put(1, fine.low);
}

// Rounds and stores a block of a matrix. Only a fine chunk has the low piece.
template <class T>
__device__ __forceinline__ void store_entries(Triangle (&matrix)[2], int row, int column,
                                              const Square& entries, bool fine) {
  const int index = Triangle::index(row, column);
  store_block(matrix[0].blocks[index], rounded<T>(entries));
  if (fine) store_block(matrix[1].blocks[index], finely_rounded<T>(entries).low);
}

// The order of the channels does not matter to a sum over them. So in a Square of [token, channel]
// a thread takes four neighbours of each of its rows, and moves them at once.

__device__ __forceinline__ Block of_rows(uint2 first, uint2 second) {
  return {{first.x, second.x, first.y, second.y}};
}
__device__ __forceinline__ float4 row_of_four(const Square& square, int half) {
  const float* x = &square.x[2 * half];
  return {x[0], x[1], x[4], x[5]};
}
__device__ __forceinline__ Square in_every_row(float4 four) {
  return {{four.x, four.y, four.x, four.y, four.z, four.w, four.z, four.w}};
}

// A Square of a decay per channel. It stays as it was loaded until it is used.
template <class T>
class LogDecays {
 public:
  __device__ __forceinline__ LogDecays(const DeltaProblem& p, const Place& place, int head, int row,
                                       int channel) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = row_token(row, 2 * half);
      if (token >= place.length || channel >= p.key_size) continue;
      const int64_t offset = place.offset(p.log_decay, token, head) + channel;
      if (p.decay_dtype == FASTATTN_DTYPE_FLOAT32) {
        bits_[half] =
            *reinterpret_cast<const uint4*>(static_cast<float*>(p.log_decay.data) + offset);
      } else {
        const uint2 four =
            *reinterpret_cast<const uint2*>(static_cast<T*>(p.log_decay.data) + offset);
        bits_[half].x = four.x, bits_[half].y = four.y;
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ Square get(const DeltaProblem& p) const {
    const auto& [first, second] = bits_;
    if (p.decay_dtype != FASTATTN_DTYPE_FLOAT32)
      return widened<T>(of_rows({first.x, first.y}, {second.x, second.y}));
    const auto at = [](uint32_t bits) { return __uint_as_float(bits); };
    return {{at(first.x), at(first.y), at(second.x), at(second.y), at(first.z), at(first.w),
             at(second.z), at(second.w)}};
  }

 private:
  uint4 bits_[2]{};
};

// The products of a decay per channel over groups of tokens that double level by level. As in
// WKV's chunk, a pair of tokens meets at the middle of the smallest group that has both, so that
// every factor is at most 1. After the last level the group is the warp's 16 tokens.
struct Groups {
  Square before;  // from the group's start, the token included
  Square after;   // from the next token to the group's end
  Square total;

  __device__ __forceinline__ explicit Groups(const Square& log_decays) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      before.x[i] = total.x[i] = cuda::fast_exp2(log_decays.x[i] * cuda::kLog2E);
      after.x[i] = 1;
    }
  }

  // Whether element i is in the later one of the two groups that a level joins.
  static __device__ __forceinline__ bool is_later(int level, int i) {
    return level == 3 ? cuda::half_of(i) == 1 : (cuda::lane_index() & 4 << level) != 0;
  }
  // What the other of those groups has in the element's place.
  static __device__ __forceinline__ float other(const Square& square, int level, int i) {
    return level == 3 ? square.x[i ^ 2] : __shfl_xor_sync(cuda::kAllLanes, square.x[i], 4 << level);
  }

  // Gives the decays between each token and where the two groups meet.
  __device__ __forceinline__ Square join(int level) {
    const Square own = total;
    Square to_middle;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float theirs = other(own, level, i);
      to_middle.x[i] = is_later(level, i) ? before.x[i] : after.x[i];
      if (is_later(level, i)) {
        before.x[i] *= theirs;
      } else {
        after.x[i] *= theirs;
      }
      total.x[i] *= theirs;
    }
    return to_middle;
  }
};

// Calls body(T{}, per_channel) with constants.
template <class Body>
void with_chunk_kind(const DeltaProblem& problem, const Body& body) {
  cuda::with_16_bit_type(problem.dtype, [&](auto type) {
    if (problem.decay == Decay::kPerChannel) {
      body(type, std::true_type{});
    } else {
      body(type, std::false_type{});
    }
  });
}

}  // namespace fastattn::recurrence::delta
