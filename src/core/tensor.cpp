#include "core/tensor.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace fastattn {
namespace {

struct TypeInfo {
  const char* name;
  int32_t size;
  bool floating;
};

// Indexed by fastattn_dtype.
constexpr std::array<TypeInfo, 15> kTypes{{{"absent", 0, false},
                                           {"float16", 2, true},
                                           {"bfloat16", 2, true},
                                           {"float32", 4, true},
                                           {"float64", 8, true},
                                           {"int32", 4, false},
                                           {"int64", 8, false},
                                           {"uint8", 1, false},
                                           {"bool", 1, false},
                                           {"int8", 1, false},
                                           {"int16", 2, false},
                                           {"uint16", 2, false},
                                           {"uint32", 4, false},
                                           {"uint64", 8, false},
                                           {"float8_e4m3", 1, true}}};

bool is_known(fastattn_dtype dtype) { return dtype >= 0 && dtype < std::ssize(kTypes); }

bool is_empty(const fastattn_tensor& tensor) {
  return std::ranges::find(shape_of(tensor), 0) != shape_of(tensor).end();
}

// a * b + c for values that are not negative, or kMaxBytes + 1 if it is more than kMaxBytes.
int64_t saturating_multiply_add(int64_t a, int64_t b, int64_t c) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxBytes) return kMaxBytes + 1;
  return std::min(product + c, kMaxBytes + 1);
}

}  // namespace

std::string dtype_name(fastattn_dtype dtype) {
  return is_known(dtype) ? kTypes[dtype].name : concat("unknown type ", dtype);
}

std::string device_name(fastattn_device_kind kind, int32_t ordinal) {
  if (kind == FASTATTN_DEVICE_CPU && ordinal == 0) return "the CPU";
  if (kind == FASTATTN_DEVICE_CUDA) return concat("CUDA device ", ordinal);
  return concat("device_kind ", kind, " with device_ordinal ", ordinal);
}

std::string shape_text(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t extent : shape) text += concat(text.empty() ? "" : ", ", extent);
  return concat('[', text, ']');
}

bool is_floating(fastattn_dtype dtype) { return is_known(dtype) && kTypes[dtype].floating; }

void check_layout(const fastattn_tensor& tensor, const char* name) {
  if (tensor.dtype == FASTATTN_DTYPE_ABSENT) refuse(name, " is required, but its dtype is 0");
  if (!is_known(tensor.dtype)) refuse(name, " has the unknown dtype ", tensor.dtype);
  if (tensor.rank < 0 || tensor.rank > FASTATTN_MAX_RANK) {
    refuse(name, " has rank ", tensor.rank, ", outside 0 to ", FASTATTN_MAX_RANK);
  }
  if (tensor.reserved != 0) refuse(name, ".reserved is ", tensor.reserved, ", but must be 0");
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] < 0) {
      refuse(name, " has a negative extent in its shape ", shape_text(shape_of(tensor)));
    }
    if (tensor.shape[axis] > 1 && tensor.strides[axis] < 0) {
      refuse(name, " has the negative stride ", tensor.strides[axis], " on axis ", axis);
    }
  }
  if (element_count(tensor) > kMaxBytes || byte_span(tensor) > kMaxBytes) {
    refuse(name, " is too large to address, with shape ", shape_text(shape_of(tensor)),
           " and strides ", shape_text({tensor.strides, shape_of(tensor).size()}));
  }
}

void check_data(const fastattn_tensor& tensor, const char* name) {
  if (is_empty(tensor)) return;
  if (tensor.data == nullptr) refuse(name, ".data is NULL, but the tensor is not empty");
  const int32_t size = kTypes[tensor.dtype].size;
  if (reinterpret_cast<uintptr_t>(tensor.data) % size != 0) {
    refuse(name, ".data (", tensor.data, ") is not aligned to its ", size, "-byte elements");
  }
}

int64_t element_count(const fastattn_tensor& tensor) {
  int64_t count = 1;
  for (const int64_t extent : shape_of(tensor)) count = saturating_multiply_add(count, extent, 0);
  return count;
}

int64_t byte_span(const fastattn_tensor& tensor) {
  if (is_empty(tensor)) return 0;
  int64_t elements = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    elements = saturating_multiply_add(tensor.shape[axis] - 1, tensor.strides[axis], elements);
  }
  return saturating_multiply_add(elements, kTypes[tensor.dtype].size, 0);
}

bool is_contiguous(const fastattn_tensor& tensor) {
  if (is_empty(tensor)) return true;
  int64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

void make_contiguous(fastattn_tensor& tensor) {
  int64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.strides[axis] = stride;
    stride = saturating_multiply_add(stride, std::max<int64_t>(tensor.shape[axis], 1), 0);
  }
}

}  // namespace fastattn

int32_t fastattn_dtype_size(fastattn_dtype dtype) {
  return fastattn::is_known(dtype) ? fastattn::kTypes[dtype].size : 0;
}
