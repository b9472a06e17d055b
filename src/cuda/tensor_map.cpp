#include "cuda/tensor_map.h"

#include <algorithm>

#include "core/error.h"
#include "cuda/runtime.h"

namespace fastattn::cuda {

SequenceMap make_sequence_map(const SequenceTensor& tensor, int rows) {
  const auto count = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  // An axis of extent 1 has stride 0, where a descriptor wants a positive one.
  const auto bytes = [&](int64_t stride) { return count(std::max<int64_t>(stride * 2, 16)); };
  const cuuint64_t token = bytes(tensor.token_stride);
  const cuuint64_t extents[] = {count(tensor.features), count(tensor.tokens), count(tensor.heads),
                                count(tensor.tokens + 1), count(tensor.batch)};
  const cuuint64_t strides[] = {token, bytes(tensor.head_stride), token,
                                bytes(tensor.batch_stride)};
  const cuuint32_t box[] = {64, static_cast<cuuint32_t>(rows), 1, 1, 1}, steps[] = {1, 1, 1, 1, 1};
  const uintptr_t base = reinterpret_cast<uintptr_t>(tensor.data) - tensor.tokens * token;

  SequenceMap result{{}, static_cast<int32_t>(tensor.tokens)};
  const CUresult status = driver().encode_tensor_map(
      &result.map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 5,
      reinterpret_cast<void*>(base),  // NOLINT(performance-no-int-to-ptr): outside the tensor
      extents, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail(FASTATTN_ERROR_CUDA, "the CUDA driver refused a tensor map with error ",
         static_cast<int>(status));
  }
  return result;
}

}  // namespace fastattn::cuda
