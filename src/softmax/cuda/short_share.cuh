// How a warp shares dense rows of at most 128 elements. A row has a power of two of lanes, each of
// which holds four of its elements. A thread works on several rows to keep enough loads in flight.
#pragma once

#include "softmax/cuda/rows.cuh"

namespace fastattn::softmax {

inline constexpr int kHeld = kLongestShortRow / 32;

template <class T>
struct alignas(kHeld * sizeof(T)) Held {
  T x[kHeld];
};

// A thread's share of its kRows rows. A warp's rows are neighbours. With kPacked the thread's
// elements are neighbours too, and take one access; otherwise the lanes take turns.
template <int kRows, bool kPacked>
class ShortShare {
 public:
  __device__ __forceinline__ ShortShare(const RowSpace& space, int lanes_log2)
      : length_(space.length),
        lanes_(1 << lanes_log2),
        teams_(32 >> lanes_log2),
        team_(cuda::lane_index() >> lanes_log2),
        rank_(cuda::lane_index() & (lanes_ - 1)),
        warp_row_(static_cast<int>(threadIdx.x / 32) * kRows * teams_),
        block_row_(int64_t{blockIdx.x} * (kRows * kThreads >> lanes_log2)),
        block_end_(static_cast<uint32_t>(min(space.rows - block_row_, int64_t{kRows} * kThreads)) *
                   length_) {}

  [[nodiscard]] __device__ __forceinline__ int64_t row(int r) const {
    return block_row_ + (warp_row_ + r * teams_ + team_);
  }
  [[nodiscard]] __device__ __forceinline__ int position(int i) const {
    return kPacked ? kHeld * rank_ + i : rank_ + i * lanes_;
  }
  [[nodiscard]] __device__ __forceinline__ bool exists(int i) const {
    return position(kPacked ? 0 : i) < length_;
  }

  // Gives zeros for an absent row. From `end` on, the elements mean nothing.
  template <class T>
  [[nodiscard]] __device__ __forceinline__ Held<T> load(const RowView<const T>& view,
                                                        int end) const {
    Held<T> held{};
    if constexpr (kPacked) {
      if (view && position(0) < end)
        held = *reinterpret_cast<const Held<T>*>(view.contiguous().at(position(0)));
    } else {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        if (view && position(i) < end) held.x[i] = *view.at(position(i));
      }
    }
    return held;
  }

  template <class T, class Value>
  __device__ __forceinline__ void store(const RowView<T>& view, int end, const Value& value) const {
    if (!view) return;
    Held<T> held;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held.x[i] = static_cast<T>(value(i));
    if constexpr (kPacked) {
      if (position(0) < end) *reinterpret_cast<Held<T>*>(view.contiguous().at(position(0))) = held;
    } else {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        if (position(i) < end) *view.at(position(i)) = held.x[i];
      }
    }
  }

  // For tensors whose rows lie end to end, which need only 32-bit offsets from the block's first
  // element. Elements that do not exist read as some that do.
  template <class T>
  __device__ __forceinline__ void load_flat(const RowTensor& tensor, Held<T> (&rows)[kRows]) const {
    const T* const first = block_start<T>(tensor);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if constexpr (kPacked) {
        rows[r] =
            *reinterpret_cast<const Held<T>*>(first + min(flat_offset(r, 0), block_end_ - kHeld));
      } else {
#pragma unroll
        for (int i = 0; i < kHeld; ++i)
          rows[r].x[i] = first[min(flat_offset(r, i), block_end_ - 1)];
      }
    }
  }

  template <class T>
  __device__ __forceinline__ void store_flat(const RowTensor& tensor,
                                             const float (&values)[kRows][kHeld]) const {
    T* const first = block_start<T>(tensor);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Held<T> held;
#pragma unroll
      for (int i = 0; i < kHeld; ++i) held.x[i] = static_cast<T>(values[r][i]);
#pragma unroll
      for (int i = 0; i < (kPacked ? 1 : kHeld); ++i) {
        if (flat_offset(r, i) >= (exists(i) ? block_end_ : 0)) continue;
        if constexpr (kPacked) {
          *reinterpret_cast<Held<T>*>(first + flat_offset(r, i)) = held;
        } else {
          first[flat_offset(r, i)] = held.x[i];
        }
      }
    }
  }

  // Over each row's lanes.
  template <class Join>
  __device__ __forceinline__ void reduce(float (&values)[kRows], const Join& join) const {
#pragma unroll 1
    for (int step = 1; step < lanes_; step *= 2) {
#pragma unroll
      for (float& value : values)
        value = join(value, __shfl_xor_sync(cuda::kAllLanes, value, step));
    }
  }

  // Bit r * kHeld + i is set for "keep". Each lane draws for 16 of the warp's elements.
  [[nodiscard]] __device__ __forceinline__ uint32_t draw(const Dropout& dropout) const {
    static_assert(kRows * kLongestShortRow + 15 <= 16 * 32);
    if (!dropout.enabled) return ~0U;
    const auto first = static_cast<uint64_t>((block_row_ + warp_row_) * length_);
    const uint32_t own =
        decision_bits(dropout.decide(dropout.key(), flat_counter(first / 16 + cuda::lane_index())));
    uint32_t kept = 0;
#pragma unroll
    for (int bit = 0; bit < kRows * kHeld; ++bit) {
      const int offset = static_cast<int>(first % 16) + (bit / kHeld * teams_ + team_) * length_ +
                         position(bit % kHeld);
      kept |= (__shfl_sync(cuda::kAllLanes, own, offset >> 4) >> (offset & 15) & 1) << bit;
    }
    return kept;
  }

 private:
  template <class T>
  [[nodiscard]] __device__ __forceinline__ T* block_start(const RowTensor& tensor) const {
    T* first = static_cast<T*>(tensor.data) + block_row_ * length_;
    cuda::pin_address(first);  // or each access would compute it again
    __builtin_assume(__isGlobal(first));
    return first;
  }
  [[nodiscard]] __device__ __forceinline__ uint32_t flat_offset(int r, int i) const {
    return (warp_row_ + r * teams_ + team_) * length_ + position(i);
  }

  int length_, lanes_, teams_, team_, rank_;
  int warp_row_;  // within the block
  int64_t block_row_;
  uint32_t block_end_;  // no flat offset of the block's that is below it lies past the tensor
};

}  // namespace fastattn::softmax
