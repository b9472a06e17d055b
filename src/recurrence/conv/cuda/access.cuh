// The two ways in which a thread that walks down its channels reaches a stream, a group of tokens
// at a time. A Reader asks for the next group before it works on the current one.
#pragma once

#include "cuda/ptx/chunk.cuh"
#include "recurrence/conv/problem.h"

namespace fastattn::recurrence::conv {

inline constexpr int kThreads = 128;

// A thread's channels of one token.
template <int kWidth>
struct Values {
  float x[kWidth];

  __device__ __forceinline__ void add(const Values& a, const Values& b) {
#pragma unroll
    for (int c = 0; c < kWidth; ++c) x[c] = fmaf(a.x[c], b.x[c], x[c]);
  }
};

// What a thread needs to find its channels. It has none if `channel` is not below `channels`.
struct Place {
  fastattn_dtype dtype;
  int sequence, channel, channels;
};

__device__ __forceinline__ int64_t offset_of(const Rows& rows, int batch, int token, int channel) {
  return rows.offset(batch, token, 0) + channel * rows.feature_stride;
}

// For contiguous, aligned channels: a thread keeps 16 weights, and reads and writes vectors.
template <class T, int kTapCount, int kGroupTokens>
struct Direct {
  static constexpr int kTaps = kTapCount, kWidth = 16 / kTaps;
  static constexpr int kGroup = kGroupTokens, kUnrolled = kGroup;
  static constexpr bool kCooperates = false;
  struct Shared {};

  static bool takes(const Rows& rows) {
    return rows.data == nullptr ||
           (rows.feature_stride == 1 && (rows.batch_stride | rows.token_stride) % kWidth == 0 &&
            reinterpret_cast<uintptr_t>(rows.data) % sizeof(Packet) == 0);
  }

  struct alignas(kWidth * sizeof(T)) Packet {
    static constexpr int kPerWord = 4 / sizeof(T);
    using Bits = std::conditional_t<kPerWord == 2, uint16_t, uint32_t>;
    uint32_t words[kWidth / kPerWord];

    // Into a packet of zeros. Unless `whole`, the rows may have any strides.
    __device__ __forceinline__ void load(const Rows& rows, fastattn_dtype /*dtype*/, int batch,
                                         int token, int channel, bool whole) {
      const Bits* from = static_cast<Bits*>(rows.data) + offset_of(rows, batch, token, channel);
      if (whole) {
        *this = *reinterpret_cast<const Packet*>(from);
        return;
      }
#pragma unroll
      for (int c = 0; c < kWidth; ++c)
        words[c / kPerWord] |= uint32_t{from[c * rows.feature_stride]} << c % kPerWord * 16;
    }

    __device__ __forceinline__ void store(const Rows& rows, fastattn_dtype /*dtype*/, int batch,
                                          int token, int channel, bool whole) const {
      Bits* to = static_cast<Bits*>(rows.data) + offset_of(rows, batch, token, channel);
      if (whole) {
        *reinterpret_cast<Packet*>(to) = *this;
        return;
      }
#pragma unroll
      for (int c = 0; c < kWidth; ++c)
        to[c * rows.feature_stride] = static_cast<Bits>(words[c / kPerWord] >> c % kPerWord * 16);
    }

    [[nodiscard]] __device__ __forceinline__ Values<kWidth> values(
        fastattn_dtype /*dtype*/ = {}) const {
      Values<kWidth> result;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        if constexpr (kPerWord == 2) {
          const float2 pair = cuda::unpack_pair<T>(words[c / 2]);
          result.x[c] = c % 2 == 0 ? pair.x : pair.y;
        } else {
          result.x[c] = __uint_as_float(words[c]);
        }
      }
      return result;
    }

    static __device__ __forceinline__ Packet of(const Values<kWidth>& values) {
      Packet packet;
#pragma unroll
      for (int c = 0; c < kWidth; c += kPerWord) {
        if constexpr (kPerWord == 2) {
          packet.words[c / 2] = cuda::pack_pair<T>(values.x[c], values.x[c + 1]);
        } else {
          packet.words[c] = __float_as_uint(values.x[c]);
        }
      }
      return packet;
    }
  };

  class Reader {
   public:
    __device__ __forceinline__ Reader(const Rows& rows, const Place& place, Shared& /*shared*/,
                                      int first)
        : rows_(rows), from_(rows.row<T>(place.sequence, first, 0) + place.channel) {}

    // Asks for the next group. Its rows from `count` on are not read, and hold anything.
    __device__ __forceinline__ void request(int count) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i, from_ += rows_.token_stride) {
        if (i < count) next_[i] = *reinterpret_cast<const Packet*>(from_);
      }
    }
    // Makes the requested group the current one.
    __device__ __forceinline__ void advance() {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) current_[i] = next_[i];
    }
    [[nodiscard]] __device__ __forceinline__ Values<kWidth> get(int i) const {
      return current_[i].values();
    }

   private:
    const Rows& rows_;
    const T* from_;
    Packet current_[kGroup], next_[kGroup]{};
  };

  // It is given the rows from `first` on in order, and writes those that are `kept`.
  class Writer {
   public:
    __device__ __forceinline__ Writer(const Rows& rows, const Place& place, Shared& /*shared*/,
                                      int first, Range kept)
        : rows_(rows),
          to_(rows.row<T>(place.sequence, first, 0) + place.channel),
          index_(first - kept.begin),
          count_(kept.end - kept.begin) {}

    __device__ __forceinline__ void put(int i, const Values<kWidth>& values) {
      const Packet packet = Packet::of(values);
      if (index_ + i < count_) *reinterpret_cast<Packet*>(to_) = packet;
      to_ += rows_.token_stride;
    }
    __device__ __forceinline__ void end_group() { index_ += kGroup; }

   private:
    const Rows& rows_;
    T* to_;
    uint32_t index_, count_;  // rows before those kept wrap around
  };
};

// For any type and strides: a thread has one channel, and its warp moves 32 tokens of 32 channels
// through shared memory, with its lanes along whichever axis has the smaller stride.
template <int kTapCount>
struct Tiled {
  static constexpr int kTaps = kTapCount, kWidth = 1;
  static constexpr int kGroup = 32, kUnrolled = 4;
  static constexpr bool kCooperates = true;  // so a thread without a channel must stay
  static constexpr int kPitch = 33;

  // A Writer may have the one of a Reader, since put(i) replaces only what get(i) gave.
  struct Shared {
    float tiles[kThreads / 32][kGroup * kPitch];
  };

  static bool takes(const Rows& /*rows*/) { return true; }

  struct Packet {
    cuda::AnyElement element;

    __device__ __forceinline__ void load(const Rows& rows, fastattn_dtype dtype, int batch,
                                         int token, int channel, bool /*whole*/) {
      element = {rows.data, dtype, offset_of(rows, batch, token, channel), true};
    }
    __device__ __forceinline__ void store(const Rows& rows, fastattn_dtype dtype, int batch,
                                          int token, int channel, bool /*whole*/) const {
      cuda::store_float(rows.data, dtype, offset_of(rows, batch, token, channel),
                        element.get(dtype));
    }
    [[nodiscard]] __device__ __forceinline__ Values<1> values(fastattn_dtype dtype) const {
      return {element.get(dtype)};
    }
  };

  // A lane's line of the tile: the channels of one token, or the tokens of one channel.
  class Line {
   public:
    __device__ __forceinline__ Line(const Rows& rows, const Place& place, Shared& shared, int first)
        : rows_(rows), place_(place), tile_(shared.tiles[threadIdx.x / 32]), first_(first) {}

   protected:
    [[nodiscard]] __device__ __forceinline__ bool of_token() const {
      return rows_.token_stride != 0 && rows_.token_stride < rows_.feature_stride;
    }
    [[nodiscard]] __device__ __forceinline__ int64_t step() const {
      return of_token() ? rows_.feature_stride : rows_.token_stride;
    }
    [[nodiscard]] __device__ __forceinline__ int64_t offset() const {
      const int lane = of_token() ? cuda::lane_index() : 0;
      return offset_of(rows_, place_.sequence, first_ + lane, place_.channel - lane);
    }
    // Which of its elements exist and are among these rows.
    [[nodiscard]] __device__ __forceinline__ Range within(Range rows) const {
      const int lane = cuda::lane_index(), first = first_;
      if (!of_token())
        return {rows.begin - first, place_.channel < place_.channels ? rows.end - first : 0};
      const bool exists = first + lane >= rows.begin && first + lane < rows.end;
      return {0, exists ? place_.channels - (place_.channel - lane) : 0};
    }
    [[nodiscard]] __device__ __forceinline__ float& element(int i) const {
      return of_token() ? tile_[cuda::lane_index() * kPitch + i] : own(i);
    }
    // Token i of the thread's channel.
    [[nodiscard]] __device__ __forceinline__ float& own(int i) const {
      return tile_[i * kPitch + cuda::lane_index()];
    }

    const Rows& rows_;
    Place place_;
    float* tile_;
    int first_;  // row of the group
  };

  class Reader : Line {
   public:
    using Line::Line;

    __device__ __forceinline__ void request(int tokens) {
      const int count = this->within({this->first_, this->first_ + tokens}).end;
      const auto load = [&](auto bits, fastattn_dtype dtype) {
        const auto* from = static_cast<decltype(bits)*>(this->rows_.data) + this->offset();
#pragma unroll
        for (int i = 0; i < kGroup; ++i, from += this->step())
          next_[i] = {from, dtype, 0, i < count};
      };
      if (this->place_.dtype == FASTATTN_DTYPE_FLOAT32) {
        load(uint32_t{}, FASTATTN_DTYPE_FLOAT32);
      } else {
        load(uint16_t{}, FASTATTN_DTYPE_FLOAT16);
      }
      this->first_ += kGroup;
    }
    __device__ __forceinline__ void advance() {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) this->element(i) = next_[i].get(this->place_.dtype);
      __syncwarp();
    }
    [[nodiscard]] __device__ __forceinline__ Values<1> get(int i) const { return {this->own(i)}; }

   private:
    cuda::AnyElement next_[kGroup];
  };

  class Writer : Line {
   public:
    __device__ __forceinline__ Writer(const Rows& rows, const Place& place, Shared& shared,
                                      int first, Range kept)
        : Line(rows, place, shared, first), kept_(kept) {}

    __device__ __forceinline__ void put(int i, const Values<1>& values) {
      this->own(i) = values.x[0];
    }
    __device__ __forceinline__ void end_group() {
      const Range kept = this->within(kept_);
      const auto store = [&](auto zero) {
        auto* to = static_cast<decltype(zero)*>(this->rows_.data) + this->offset();
#pragma unroll 4
        for (int i = 0; i < kGroup; ++i, to += this->step()) {
          if (i >= kept.begin && i < kept.end) *to = this->element(i);
        }
      };
      __syncwarp();
      if (this->place_.dtype == FASTATTN_DTYPE_FLOAT32) {
        store(float{});
      } else if (this->place_.dtype == FASTATTN_DTYPE_FLOAT16) {
        store(cuda::Half{});
      } else {
        store(cuda::Bfloat{});
      }
      __syncwarp();
      this->first_ += kGroup;
    }

   private:
    Range kept_;
  };
};

// Calls body(taps) with the taps of the kernels that take the problem, as a constant.
template <class Body>
void with_taps(const ConvProblem& p, const Body& body) {
  if (p.taps <= 4) {
    body(std::integral_constant<int, 4>{});
  } else {
    body(std::integral_constant<int, kMaxTaps>{});
  }
}

// Calls body(A{}) with the fastest access that takes the streams. A direct group has kBytes of each
// channel.
template <int kTaps, int kBytes, class Body>
void with_access(const ConvProblem& p, std::initializer_list<Rows> streams, const Body& body) {
  cuda::with_float_type(p.dtype, [&]<class T>(T) {
    using A = Direct<T, kTaps, kBytes / sizeof(T)>;
    if (p.channels % A::kWidth == 0 && std::ranges::all_of(streams, A::takes)) {
      body(A{});
    } else {
      body(Tiled<kTaps>{});
    }
  });
}

}  // namespace fastattn::recurrence::conv
