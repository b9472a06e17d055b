// Tiles of float32 rows, and a warp's two products with them.
//
// Features come in runs of 32, and the runs past the head size cost nothing. Of each run a thread
// holds the 8 from lane_feature(), in the owned rows and in the sums alike.
#pragma once

#include "attention/cuda/fp32/division.h"
#include "core/capabilities.h"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/float8.cuh"
#include "cuda/ptx/split_tf32.cuh"

namespace fastattn::attention::fp32 {

using cuda::Fragment;
using cuda::lane_column;
using cuda::lane_row;
using GlobalRows = cuda::GlobalTile<float>;
using Scores = Fragment<kStreamed>;

inline constexpr int kRun = 32;

__device__ __forceinline__ int lane_feature() { return 4 * lane_column(); }

__device__ __forceinline__ float element(const float4& four, int i) {
  return i == 0 ? four.x : i == 1 ? four.y : i == 2 ? four.z : four.w;
}

// With an odd count of 16-byte chunks in a row, neither product has bank conflicts.
template <int kRows, int kDim>
struct Tile {
  struct Row {
    float4 chunks[kDim / 4];
    float4 spare;
  };
  Row rows[kRows];

  [[nodiscard]] __device__ __forceinline__ float4 at(int row, int feature) const {
    return rows[row].chunks[static_cast<uint32_t>(feature) / 4];
  }

  // The block starts to copy the first row of each source(row), with zeros for what does not exist.
  template <int kCopiers = kThreads, class Source>
  __device__ __forceinline__ void gather_async(const Source& source) {
    const auto first_row = static_cast<int>(threadIdx.x / 8);
    const auto chunk = static_cast<int>(threadIdx.x % 8);
#pragma unroll
    for (int r = 0; r < kRows; r += kCopiers / 8) {
      const GlobalRows from = source(first_row + r).from(0, 4 * chunk);
      const uint32_t to = cuda::shared_address(&rows[first_row + r].chunks[chunk]);
#pragma unroll
      for (int c = 0; c < kDim; c += kRun)
        cuda::copy_async<16>(to + 4 * c, from.data + c, from.rows > 0 && c < from.columns);
    }
  }
  // As gather_async(), from FP8 values that are multiplied by `scale`.
  template <class Source>
  __device__ __forceinline__ void gather_float8(const Source& source, float scale) {
#pragma unroll 1
    for (auto row = static_cast<int>(threadIdx.x / 8); row < kRows; row += kThreads / 8) {
      const cuda::GlobalTile<uint8_t> from = source(row);
#pragma unroll 2
      for (auto chunk = static_cast<int>(threadIdx.x % 8); chunk < kDim / 4; chunk += 8) {
        const bool exists = from.rows > 0 && 4 * chunk < from.columns;
        const uint32_t four = exists ? reinterpret_cast<const uint32_t*>(from.data)[chunk] : 0;
        const auto at = [&](int i) {
          return cuda::float8_to_float(static_cast<uint8_t>(four >> 8 * i)) * scale;
        };
        rows[row].chunks[chunk] = {at(0), at(1), at(2), at(3)};
      }
    }
  }
  template <int kCopiers = kThreads>
  __device__ __forceinline__ void load_async(const GlobalRows& source) {
    gather_async<kCopiers>([&](int row) { return source.from(row, 0); });
  }
};

template <int kDim>
using StreamedTile = Tile<kStreamed, kDim>;

// A warp's 16 owned rows in global memory, from where every step reads them again.
class GlobalOwned {
 public:
  // Rows past the length repeat the last one.
  __device__ __forceinline__ GlobalOwned(const GlobalRows& tile, int first_row)
      : columns_(tile.columns - lane_feature()) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = min(first_row + lane_row() + 8 * half, tile.rows - 1);
      rows_[half] = tile.from(row, lane_feature()).data;
    }
  }

  // `feature` counts from lane_feature(). Those past the head size repeat the last four, which does
  // no harm against a tile's zeros and needs no branch.
  [[nodiscard]] __device__ __forceinline__ bool has(int feature) const {
    return feature < columns_;
  }
  [[nodiscard]] __device__ __forceinline__ float4 at(int half, int feature) const {
    return __ldg(reinterpret_cast<const float4*>(rows_[half] + min(feature, columns_ - 4)));
  }
  __device__ __forceinline__ void prefetch(int feature) const {
    for (const float* row : rows_) cuda::prefetch_line(row + min(feature, columns_ - 4));
  }

 private:
  const float* rows_[2];
  int columns_;
};

// The same in shared memory.
template <int kDim>
class SharedOwned {
 public:
  __device__ __forceinline__ SharedOwned(const Tile<kOwned, kDim>& tile, int first_row)
      : tile_(tile), row_(first_row + lane_row()) {}

  [[nodiscard]] __device__ __forceinline__ float4 at(int half, int feature) const {
    return tile_.at(row_ + 8 * half, lane_feature() + feature);
  }
  static __device__ __forceinline__ void prefetch(int /*feature*/) {}

 private:
  const Tile<kOwned, kDim>& tile_;
  int row_;
};

// A block's shared memory. The widest heads leave no room for the owned tiles.
template <int kDim, int kOwnedCount>
struct Tiles {
  static constexpr bool kHoldsOwned = kDim <= 128;
  static constexpr int kBytes =
      2 * sizeof(StreamedTile<kDim>) + (kHoldsOwned ? kOwnedCount * sizeof(Tile<kOwned, kDim>) : 0);
  static_assert(kBytes <= kPortableSharedBytes);

  StreamedTile<kDim> streamed[2];
  Tile<kOwned, kDim> owned[kOwnedCount];

  // The whole block calls it, and must finish its copies before it reads the rows.
  __device__ __forceinline__ auto own(int index, const GlobalRows& source, int first_row) {
    if constexpr (kHoldsOwned) {
      owned[index].load_async(source);
      return SharedOwned<kDim>(owned[index], first_row);
    } else {
      return GlobalOwned(source, first_row);
    }
  }
};

// The dot products of the owned rows with the streamed ones. A score has the same bits whichever
// side is owned, so that backward finds forward's weights.
template <bool kOwnsKeys, class Owned, int kDim>
__device__ __forceinline__ Scores dot_rows(const Owned& owned, const StreamedTile<kDim>& streamed,
                                           int head_dim) {
  Scores sums{};
#pragma unroll 1
  for (int run = 0; run < head_dim; run += kRun) {
    owned.prefetch(run + kRun);
    Scores parts[2];
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      const int feature = run + 4 * part;
      const float4 left[2] = {owned.at(0, feature), owned.at(1, feature)};
      float4 right[4];
#pragma unroll
      for (int n = 0; n < 4; ++n)
        right[n] = streamed.at(lane_row() + 8 * n, lane_feature() + feature);
      parts[part] = cuda::multiply_split<kOwnsKeys>(
          cuda::SplitBlock::of([&](int half, int term) { return element(left[half], term); }),
          [&](int n, int term) { return element(right[n], term); });
    }
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) sums.x[i] += parts[0].x[i] + parts[1].x[i];
  }
  return sums;
}

// A warp's 16 rows of weighted sums. Within a run, element i is feature
// lane_feature() + i % 2 * 4 + i / 4, which lets a thread read and write 16 bytes at a time.
template <int kColumns>
class RowSums {
 public:
  __device__ __forceinline__ void scale_rows(const float (&factors)[2]) {
#pragma unroll
    for (Fragment<kRun>& run : runs_) run.scale_rows(factors);
  }

  // Adds weights . streamed, for `columns` features from `first`.
  template <int kDim>
  __device__ __forceinline__ void add(const Scores& weights, const StreamedTile<kDim>& streamed,
                                      int first, int columns) {
    cuda::SplitBlock left[2];
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      left[part] = cuda::SplitBlock::of([&](int half, int term) {
        return weights.x[8 * part + term / 2 * 4 + 2 * half + term % 2];
      });
    }
#pragma unroll
    for (int run = 0; run < kColumns / kRun; ++run) {
      if (run > 0 && run * kRun >= columns) break;
      Fragment<kRun> parts[2];
#pragma unroll
      for (int part = 0; part < 2; ++part) {
        float4 right[4];
#pragma unroll
        for (int term = 0; term < 4; ++term) {
          right[term] = streamed.at(lane_column() + 16 * part + term / 2 * 8 + term % 2,
                                    first + run * kRun + 4 * lane_row());
        }
        parts[part] = cuda::multiply_split(
            left[part], [&](int n, int term) { return element(right[term], n); });
      }
#pragma unroll
      for (int i = 0; i < kRun / 2; ++i) runs_[run].x[i] += parts[0].x[i] + parts[1].x[i];
    }
  }

  __device__ __forceinline__ void store(const GlobalRows& rows, const float (&factors)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const GlobalRows to = rows.from(lane_row() + 8 * half, lane_feature());
      const float factor = factors[half];
#pragma unroll
      for (int chunk = 0; chunk < kColumns / 16; ++chunk) {
        const int feature = chunk / 2 * kRun + chunk % 2 * 4;
        const float* x = &runs_[chunk / 2].x[2 * half + chunk % 2];
        if (to.rows > 0 && feature < to.columns) {
          *reinterpret_cast<float4*>(to.data + feature) = {x[0] * factor, x[4] * factor,
                                                           x[8] * factor, x[12] * factor};
        }
      }
    }
  }

 private:
  Fragment<kRun> runs_[kColumns / kRun] = {};
};

}  // namespace fastattn::attention::fp32
