// A thread's share of a head, for rotary and cache_append: two runs of kWidth channels.
//
// Both channels of a pair are in one piece, so a rotation may be in place. The first pieces of a
// head are those that are rotated. kWidth is 8 where can_take_chunks() allows it, and otherwise 1.
#pragma once

#include <cstdint>
#include <limits>

#include "attention/rotary/rotary.h"
#include "cuda/ptx/chunk.cuh"

namespace fastattn::attention {

inline bool can_take_chunks(const Rows& from, const Rows& to, int head_dim) {
  return head_dim % 8 == 0 && has_aligned_rows(from) && has_aligned_rows(to);
}

inline bool can_take_chunks(const Rotation& rotation) {
  const auto aligned = [](const StridedMatrix& table) {
    return has_aligned_rows({table.data, 0, table.row_stride, 0, table.column_stride});
  };
  return rotation.pairs == 0 ||
         (rotation.pairs % 8 == 0 && aligned(rotation.cos) && aligned(rotation.sin));
}

template <int kWidth>
FASTATTN_PORTABLE int piece_count(int channels) {
  return ceil_div(channels, 2 * kWidth);
}

// Where piece `index` lies in a head.
template <int kWidth>
struct PiecePlace {
  int first, second;  // channels
  bool rotated, has_second;

  __device__ __forceinline__ PiecePlace(int index, int pairs, bool interleaved, int head_dim)
      : rotated(index * kWidth < pairs) {
    if (!rotated) {
      first = index * kWidth + pairs;
      second = first + piece_count<kWidth>(head_dim - 2 * pairs) * kWidth;
    } else if (interleaved) {
      first = 2 * index * kWidth;
      second = first + kWidth;
    } else {
      first = index * kWidth;
      second = first + pairs;
    }
    has_second = second < head_dim;
  }
};

// The tables' entries for a rotated piece. At a position that they lack, cos is NaN.
template <int kWidth>
struct Angles {
  float cos[kWidth], sin[kWidth];

  __device__ __forceinline__ Angles(const Rotation& rotation, int64_t position, int index) {
    const bool valid = rotation.positions.allows(position);
    read(cos, rotation.cos.from(valid ? position : 0, index * kWidth), valid);
    read(sin, rotation.sin.from(valid ? position : 0, index * kWidth), valid);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (!valid) cos[i] = std::numeric_limits<float>::quiet_NaN();
      if (rotation.inverse) sin[i] = -sin[i];
    }
  }

 private:
  static __device__ __forceinline__ void read(float (&values)[kWidth], const StridedMatrix& table,
                                              bool valid) {
    if constexpr (kWidth == 1) {
      values[0] = valid ? cuda::load_float(table.data, table.dtype, table.offset) : 0;
    } else {
      const cuda::AnyChunk chunk(table.data, table.dtype, table.offset, valid);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] = chunk[i];
    }
  }
};

template <class T, int kWidth>
struct Piece {
  using Run = cuda::Packet<T, kWidth>;
  Run first{}, second{};

  __device__ __forceinline__ void load(const T* head, int64_t stride,
                                       const PiecePlace<kWidth>& place) {
    first.load(head + offset(place.first, stride));
    if (place.has_second) second.load(head + offset(place.second, stride));
  }
  __device__ __forceinline__ void store(T* head, int64_t stride,
                                        const PiecePlace<kWidth>& place) const {
    first.store(head + offset(place.first, stride));
    if (place.has_second) second.store(head + offset(place.second, stride));
  }

  __device__ __forceinline__ void rotate(const Angles<kWidth>& angles, bool interleaved) {
    float x[2 * kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) x[i] = first.get(i), x[kWidth + i] = second.get(i);
    if (interleaved) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        rotate_pair(x[2 * i], x[2 * i + 1], angles.cos[i], angles.sin[i]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        rotate_pair(x[i], x[kWidth + i], angles.cos[i], angles.sin[i]);
      }
    }
    first = Run::of([&](int i) { return x[i]; });
    second = Run::of([&](int i) { return x[kWidth + i]; });
  }

 private:
  static __device__ __forceinline__ int64_t offset(int channel, int64_t stride) {
    return kWidth == 1 ? channel * stride : channel;
  }
};

}  // namespace fastattn::attention
