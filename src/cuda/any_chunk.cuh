// Elements of a floating type that is known only at run time.
#pragma once

#include "cuda/chunk.cuh"
#include "cuda/warp.cuh"

namespace fastattn::cuda {

// These stay as they were loaded until they are used, so that no load waits for another. For the
// same reason, every type arrives in the same registers. They are zeros unless they `exist`.
class AnyChunk {
 public:
  __device__ __forceinline__ AnyChunk(const void* data, fastattn_dtype dtype, int64_t offset,
                                      bool exist)
      : dtype_(dtype) {
    const Half* from = static_cast<const Half*>(data) + (is_wide() ? 2 * offset : offset);
    if (exist) bits_[0].load(from);
    if (exist && is_wide()) bits_[1].load(from + 8);
  }

  __device__ __forceinline__ float operator[](int i) const {
    const float2 pair = unpack_pair<Bfloat>(bits_[0].word[i / 2]);
    const float other = is_wide()    ? __uint_as_float(bits_[i / 4].word[i % 4])
                        : i % 2 == 0 ? pair.x
                                     : pair.y;
    return dtype_ == FASTATTN_DTYPE_FLOAT16 ? bits_[0].get(i) : other;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool is_wide() const {
    return dtype_ == FASTATTN_DTYPE_FLOAT32;
  }

  fastattn_dtype dtype_;
  Chunk<Half> bits_[2]{};
};

// The same for one element.
class AnyElement {
 public:
  AnyElement() = default;
  __device__ __forceinline__ AnyElement(const void* data, fastattn_dtype dtype, int64_t offset,
                                        bool exists) {
    if (!exists) return;
    bits_ = dtype == FASTATTN_DTYPE_FLOAT32 ? static_cast<const uint32_t*>(data)[offset]
                                            : static_cast<const uint16_t*>(data)[offset];
  }

  [[nodiscard]] __device__ __forceinline__ float get(fastattn_dtype dtype) const {
    uint32_t bits = bits_;
    pin(bits);  // or the conversion would follow the load, and wait for it
    if (dtype == FASTATTN_DTYPE_FLOAT16) return unpack_pair<Half>(bits).x;
    return __uint_as_float(dtype == FASTATTN_DTYPE_FLOAT32 ? bits : bits << 16);
  }

 private:
  uint32_t bits_ = 0;
};

}  // namespace fastattn::cuda
