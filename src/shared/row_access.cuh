// How a team of threads shares a row of any length, stride and alignment.
//
// A row is cut into up to 7 leading elements, chunks of 8, and up to 7 trailing elements, so that
// the chunks of one chosen tensor are aligned. Any other tensor whose chunks turn out aligned is
// also accessed a chunk at a time, and the rest element by element.
#pragma once

#include <cstdint>

#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/warp.cuh"

namespace fastattn {

template <class T>
struct RowView {
  using Element = T;
  T* data;  // null if absent
  int64_t step;

  __device__ __forceinline__ explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] __device__ __forceinline__ T* at(int position) const {
    T* element = data + position * step;
    __builtin_assume(__isGlobal(element));
    return element;
  }
  // Elements before the first aligned chunk.
  [[nodiscard]] __device__ __forceinline__ int lead() const {
    return static_cast<int>((0 - reinterpret_cast<uintptr_t>(data) / sizeof(T)) % 8);
  }
  [[nodiscard]] __device__ __forceinline__ bool is_aligned_at(int position) const {
    constexpr uintptr_t kAlignment = sizeof(T) == 1 ? 8 : 16;
    return step == 1 && reinterpret_cast<uintptr_t>(data + position) % kAlignment == 0;
  }
  // For a view that is_aligned_at() somewhere.
  [[nodiscard]] __device__ __forceinline__ RowView contiguous() const { return {data, 1}; }
};

// Neighbouring threads that share a row: a power of two from 8 to the whole block. All the teams of
// a block have one size and call the reductions together.
class Team {
 public:
  static constexpr int kSmallest = 8;

  __device__ __forceinline__ explicit Team(int size)
      : size_(size), rank_(static_cast<int>(threadIdx.x) & (size - 1)) {}

  // The smallest team, of at most `threads`, that holds a row at `chunks` a thread.
  static __host__ __device__ int size_for(int length, int chunks, int threads) {
    int size = kSmallest;
    while (size < threads && size * chunks < length / 8) size *= 2;
    return size;
  }

  [[nodiscard]] __device__ __forceinline__ int size() const { return size_; }
  [[nodiscard]] __device__ __forceinline__ int rank() const { return rank_; }
  // This team's place among the block's, and their count.
  [[nodiscard]] __device__ __forceinline__ int index() const {
    return static_cast<int>(threadIdx.x) >> (__ffs(size_) - 1);
  }
  [[nodiscard]] __device__ __forceinline__ int count() const {
    return static_cast<int>(blockDim.x) >> (__ffs(size_) - 1);
  }

  [[nodiscard]] __device__ __forceinline__ float sum(float value) const {
    return reduce(value, [](float a, float b) { return a + b; });
  }
  [[nodiscard]] __device__ __forceinline__ float max(float value) const {
    return reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }

 private:
  template <class Join>
  __device__ __forceinline__ float reduce(float value, const Join& join) const {
    const auto across_lanes = [&](int lanes) {
#pragma unroll
      for (int step = 1; step < 32; step *= 2) {
        const float other = __shfl_xor_sync(cuda::kAllLanes, value, step);
        if (step < lanes) value = join(value, other);
      }
    };
    across_lanes(size_);
    if (size_ <= 32) return value;
    __shared__ float partial[32];
    const uint32_t warps = size_ / 32, warp = threadIdx.x / 32;
    if (cuda::lane_index() == 0) partial[warp] = value;
    __syncthreads();
    value = partial[(warp & ~(warps - 1)) + (threadIdx.x & (warps - 1))];
    __syncthreads();
    across_lanes(static_cast<int>(warps));
    return value;
  }

  int size_, rank_;
};

// One thread's share of a row, a segment at a time: kChunks chunks, and in segment 0 one leading
// and one trailing element. A group is a chunk or one of those two, and its elements are slots.
// With kWhole the row is known to have only chunks.
template <int kChunks, bool kWhole = false>
class RowShare {
 public:
  static constexpr int kEnds = kWhole ? 0 : 2, kGroups = kChunks + kEnds,
                       kSlots = 8 * kChunks + kEnds;
  static constexpr int kNowhere = 1 << 30;  // past every row
  static __host__ __device__ constexpr int first_slot(int group) {
    return group <= kChunks ? 8 * group : 8 * kChunks + 1;
  }
  static __host__ __device__ constexpr int slots_in(int group) { return group < kChunks ? 8 : 1; }

  static __device__ __forceinline__ int segments(const Team& team, int length) {
    return max((length / 8 + team.size() * kChunks - 1) / kChunks >> (__ffs(team.size()) - 1), 1);
  }

  __device__ __forceinline__ RowShare(const Team& team, int length, int lead, int segment) {
    lead = min(lead, length);
    chunks_end_ = lead + (length - lead) / 8 * 8;
    stride_ = 8 * team.size();
    first_ = lead + segment * kChunks * stride_ + 8 * team.rank();
    leading_ = segment == 0 && team.rank() < lead ? team.rank() : kNowhere;
    trailing_ =
        segment == 0 && team.rank() < length - chunks_end_ ? chunks_end_ + team.rank() : kNowhere;
  }

  // Where chunk c would be in an endless row.
  [[nodiscard]] __device__ __forceinline__ int chunk_start(int c) const {
    return first_ + c * stride_;
  }
  // Of a group's first element.
  [[nodiscard]] __device__ __forceinline__ int position(int group) const {
    if (group >= kChunks) return group == kChunks ? leading_ : trailing_;
    return chunk_start(group) < chunks_end_ ? chunk_start(group) : kNowhere;
  }

  template <class T>
  struct Loaded {
    cuda::Chunk<T> chunks[kChunks];
    T ends[2];

    [[nodiscard]] __device__ __forceinline__ auto get(int slot) const {
      return slot < 8 * kChunks ? chunks[slot / 8].get(slot % 8) : cuda::widen(ends[slot % 8]);
    }
  };

  // Groups from `end` on are not read, and give zeros. Nothing waits for the loads until get().
  template <class View, class T = std::remove_const_t<typename View::Element>>
  __device__ __forceinline__ Loaded<T> load(const View& row, int end) const {
    Loaded<T> loaded{};
#pragma unroll
    for (int i = 0; i < kEnds; ++i) {
      if (position(kChunks + i) < end) loaded.ends[i] = *row.at(position(kChunks + i));
    }
    if (row.is_aligned_at(first_)) {
      const View contiguous = row.contiguous();
#pragma unroll
      for (int c = 0; c < kChunks; ++c) {
        if (position(c) < end) loaded.chunks[c].load(contiguous.at(position(c)));
      }
    } else {
#pragma unroll
      for (int c = 0; c < kChunks; ++c) {
        if (position(c) < end) loaded.chunks[c].gather(row.at(position(c)), row.step);
      }
    }
#pragma unroll
    for (cuda::Chunk<T>& chunk : loaded.chunks)
      cuda::pin(chunk.word);  // or the words get taken apart
    return loaded;
  }

  struct LoadedBits {
    uint32_t chunks[kChunks];

    [[nodiscard]] __device__ __forceinline__ uint32_t get(int slot) const {
      return chunks[slot / 8] >> slot % 8 & 1;
    }
  };

  // A mask, of which row.bits(position) gives a chunk.
  template <class Bits>
    requires kWhole && requires(Bits row) { row.bits(0); }
  __device__ __forceinline__ LoadedBits load(const Bits& row, int end) const {
    LoadedBits loaded;
#pragma unroll
    for (int c = 0; c < kChunks; ++c)
      loaded.chunks[c] = position(c) < end ? row.bits(position(c)) : 0;
    return loaded;
  }

  // Calls body(slot) for the slots that exist.
  template <class Body>
  __device__ __forceinline__ void for_each(const Body& body) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (position(group) == kNowhere) continue;
#pragma unroll
      for (int i = 0; i < slots_in(group); ++i) body(first_slot(group) + i);
    }
  }

  // Calls body(slot) if a slot has this position.
  template <class Body>
  __device__ __forceinline__ void at_position(int target, const Body& body) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const auto offset = static_cast<uint32_t>(target - position(group));
      if (offset >= static_cast<uint32_t>(slots_in(group))) continue;
#pragma unroll
      for (int i = 0; i < slots_in(group); ++i) {
        if (offset == static_cast<uint32_t>(i)) body(first_slot(group) + i);
      }
    }
  }

  // Stores value(slot) for the slots that exist.
  template <class View, class Value>
  __device__ __forceinline__ void write(const View& row, const Value& value) const {
    using T = typename View::Element;
    const bool aligned = row.is_aligned_at(first_);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (position(group) == kNowhere) continue;
      const auto own = [&](int i) { return value(first_slot(group) + i); };
      if (group < kChunks && aligned) {
        cuda::Chunk<T>::of(own).store(row.at(position(group)));
      } else {
        T* destination = row.at(position(group));
#pragma unroll
        for (int i = 0; i < slots_in(group); ++i, destination += row.step) {
          *destination = static_cast<T>(own(i));
        }
      }
    }
  }

 private:
  int first_, stride_, chunks_end_, leading_, trailing_;
};

}  // namespace fastattn
