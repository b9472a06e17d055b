// Facts about one fastattn_tensor.
#pragma once

#include <fastattn/core.h>

#include <cstdint>
#include <span>
#include <string>

namespace fastattn {

// Beyond any real memory, and small enough that sums of a few spans cannot overflow.
inline constexpr int64_t kMaxBytes = int64_t{1} << 56;

std::string dtype_name(fastattn_dtype dtype);
std::string device_name(fastattn_device_kind kind, int32_t ordinal);
std::string shape_text(std::span<const int64_t> shape);
bool is_floating(fastattn_dtype dtype);

// Refuses a tensor that no operation could take, whatever its data pointer. The functions below
// it take tensors that have passed.
void check_layout(const fastattn_tensor& tensor, const char* name);
// Refuses a data pointer that is null or misaligned.
void check_data(const fastattn_tensor& tensor, const char* name);

inline std::span<const int64_t> shape_of(const fastattn_tensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.rank)};
}
int64_t element_count(const fastattn_tensor& tensor);
// From the first byte to past the last; 0 if the tensor is empty.
int64_t byte_span(const fastattn_tensor& tensor);
bool is_contiguous(const fastattn_tensor& tensor);

// Gives `tensor` row-major strides for its shape, which need not have been checked yet.
void make_contiguous(fastattn_tensor& tensor);

}  // namespace fastattn
