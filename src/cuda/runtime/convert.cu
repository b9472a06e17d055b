// Copying between device tensors of any strides and types.
#include <algorithm>
#include <cstdint>

#include "core/integers.h"
#include "core/tensor.h"
#include "cuda/ptx/numeric.cuh"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/transfer.h"

namespace fastattn::cuda {
namespace {

constexpr int kThreads = 256;

struct Params {
  fastattn_tensor destination, source;
  int64_t count;
  bool floating;
};

template <class T>
__device__ T& at(const fastattn_tensor& tensor, int64_t offset) {
  return static_cast<T*>(tensor.data)[offset];
}

// Through double, which holds every floating type exactly, so there is one rounding.
__device__ void convert_floating(const Params& p, int64_t to, int64_t from) {
  const double value = p.source.dtype == FASTATTN_DTYPE_FLOAT64
                           ? at<double>(p.source, from)
                           : load_float(p.source.data, p.source.dtype, from);
  switch (p.destination.dtype) {
    case FASTATTN_DTYPE_FLOAT16:
      at<Half>(p.destination, to) = __double2half(value);
      break;
    case FASTATTN_DTYPE_BFLOAT16:
      at<Bfloat>(p.destination, to) = __double2bfloat16(value);
      break;
    case FASTATTN_DTYPE_FLOAT32:
      at<float>(p.destination, to) = static_cast<float>(value);
      break;
    default:
      at<double>(p.destination, to) = value;
  }
}

__device__ void convert_integer(const Params& p, int64_t to, int64_t from) {
  const fastattn_dtype to_type = p.destination.dtype, from_type = p.source.dtype;
  int64_t value = 0;
  with_integer_type(copied_as(from_type, to_type), [&](auto type) {
    value = saturate<int64_t>(at<decltype(type)>(p.source, from));
  });
  if (to_type == FASTATTN_DTYPE_BOOL || from_type == FASTATTN_DTYPE_BOOL)
    value = value != 0 ? 1 : 0;
  with_integer_type(copied_as(to_type, from_type), [&](auto type) {
    at<decltype(type)>(p.destination, to) = saturate<decltype(type)>(value);
  });
}

__global__ void convert_kernel(const __grid_constant__ Params p) {
  for (int64_t index = grid_thread(); index < p.count; index += grid_threads()) {
    int64_t to = 0, from = 0, rest = index;
    for (int axis = p.source.rank - 1; axis >= 0; --axis) {
      const int64_t position = rest % p.source.shape[axis];
      rest /= p.source.shape[axis];
      to += position * p.destination.strides[axis];
      from += position * p.source.strides[axis];
    }
    if (p.floating) {
      convert_floating(p, to, from);
    } else {
      convert_integer(p, to, from);
    }
  }
}

}  // namespace

void convert(const fastattn_tensor& destination, const fastattn_tensor& source,
             cudaStream_t stream) {
  const Params params{destination, source, element_count(source), is_floating(source.dtype)};
  launch_kernel<convert_kernel>(strided_grid(params.count, kThreads), stream, params);
}

}  // namespace fastattn::cuda
