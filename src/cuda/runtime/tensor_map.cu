#include <algorithm>

#include "core/error.h"
#include "cuda/runtime/runtime.h"
#include "cuda/runtime/tensor_map.h"

namespace fastattn::cuda {

namespace {

// Every descriptor's base. Loads out of bounds may touch up to 128 KB from there.
__device__ __align__(1024) char anchor[128 << 10];

}  // namespace

SequenceMap make_sequence_map(const SequenceTensor& tensor, int rows) {
  void* base = nullptr;
  check(cudaGetSymbolAddress(&base, anchor), "find a device variable");
  // An axis of extent 1 has stride 0, where a descriptor wants a positive one.
  const int64_t token_bytes = std::max<int64_t>(2 * tensor.token_stride, 16);
  const uint64_t origin = reinterpret_cast<uintptr_t>(tensor.data) -
                          reinterpret_cast<uintptr_t>(base) - tensor.tokens * token_bytes;
  SequenceMap result{{},
                     origin,
                     2 * tensor.batch_stride,
                     token_bytes,
                     2 * tensor.head_stride,
                     static_cast<int32_t>(tensor.tokens)};

  constexpr cuuint64_t kHighStride = cuuint64_t{1} << SequenceMap::kLowBits;
  const auto count = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t extents[] = {count(tensor.features), count(tensor.tokens), kHighStride / 16,
                                cuuint64_t{1} << (64 - SequenceMap::kLowBits)};
  const cuuint64_t strides[] = {count(token_bytes), 16, kHighStride};
  const cuuint32_t box[] = {64, static_cast<cuuint32_t>(rows), 1, 1}, steps[] = {1, 1, 1, 1};
  const CUresult status = driver().encode_tensor_map(
      &result.map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, base, extents, strides, box, steps,
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw Declined(concat("the driver refused a tensor map with error ", static_cast<int>(status)));
  return result;
}

}  // namespace fastattn::cuda
