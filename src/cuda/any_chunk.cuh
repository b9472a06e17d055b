// Eight elements of a floating type that is known only at run time.
#pragma once

#include "cuda/chunk.cuh"

namespace fastattn::cuda {

// They stay as they were loaded until they are used, so that no load waits for another.
class AnyChunk {
 public:
  // Zeros unless it `exists`.
  __device__ __forceinline__ AnyChunk(const void* data, fastattn_dtype dtype, int64_t offset,
                                      bool exists)
      : dtype_(dtype) {
    if (!exists) return;
    if (dtype_ == FASTATTN_DTYPE_FLOAT32) {
      wide_.load(static_cast<const float*>(data) + offset);
    } else {
      narrow_.load(static_cast<const Half*>(data) + offset);
    }
  }

  __device__ __forceinline__ float operator[](int i) const {
    const float2 pair = unpack_pair<Bfloat>(narrow_.word[i / 2]);
    const float other = dtype_ == FASTATTN_DTYPE_FLOAT32 ? wide_.get(i)
                        : i % 2 == 0                     ? pair.x
                                                         : pair.y;
    return dtype_ == FASTATTN_DTYPE_FLOAT16 ? narrow_.get(i) : other;
  }

 private:
  fastattn_dtype dtype_;
  Chunk<float> wide_{};
  Chunk<Half> narrow_{};  // the bits of either 16-bit type
};

}  // namespace fastattn::cuda
