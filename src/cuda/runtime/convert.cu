// Copying between device tensors of any strides and types.
#include <algorithm>
#include <cstdint>

#include "core/integers.h"
#include "core/tensor.h"
#include "cuda/ptx/float8.cuh"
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

__device__ double load_floating(const fastattn_tensor& tensor, int64_t offset) {
  if (tensor.dtype == FASTATTN_DTYPE_FLOAT64) return at<double>(tensor, offset);
  if (tensor.dtype == FASTATTN_DTYPE_FLOAT8_E4M3)
    return float8_to_float(at<uint8_t>(tensor, offset));
  return load_float(tensor.data, tensor.dtype, offset);
}

// By way of a float whose last bit records what truncation lost, so that there is one rounding.
__device__ uint8_t double_to_float8(double value) {
  const float truncated = __double2float_rz(value);
  return float_to_float8(
      __uint_as_float(__float_as_uint(truncated) | (truncated != value ? 1 : 0)));
}

// Through double, which holds every floating type exactly, so there is one rounding.
__device__ void convert_floating(const Params& p, int64_t to, int64_t from) {
  const double value = load_floating(p.source, from);
  switch (p.destination.dtype) {
    case FASTATTN_DTYPE_FLOAT16:
      at<Half>(p.destination, to) = __double2half(value);
      break;
    case FASTATTN_DTYPE_BFLOAT16:
      at<Bfloat>(p.destination, to) = __double2bfloat16(value);
      break;
    case FASTATTN_DTYPE_FLOAT8_E4M3:
      at<uint8_t>(p.destination, to) = double_to_float8(value);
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
  Params params{destination, source, element_count(source), is_floating(source.dtype)};
  if (destination.dtype == source.dtype && source.dtype == FASTATTN_DTYPE_FLOAT8_E4M3) {
    // As bytes, which keeps the sign of a NaN.
    params.destination.dtype = params.source.dtype = FASTATTN_DTYPE_UINT8;
    params.floating = false;
  }
  launch_kernel<convert_kernel>(strided_grid(params.count, kThreads), stream, params);
}

}  // namespace fastattn::cuda
