#include "cpu/copy.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "core/float8.h"
#include "core/integers.h"
#include "core/tensor.h"
#include "cpu/half.h"
#include "cpu/tile.h"

namespace fastattn::cpu {
namespace {

// Elements are converted this many at a time, through a type that holds them all exactly.
constexpr int kRunLength = 1024;

// Equally spaced elements of a tensor.
struct Run {
  const fastattn_tensor& tensor;
  int64_t offset, stride;

  template <class T>
  [[nodiscard]] T& at(int index) const {
    return static_cast<T*>(tensor.data)[offset + index * stride];
  }
  [[nodiscard]] Matrix matrix() const { return {tensor.data, tensor.dtype, offset, 0, stride}; }
};

void copy_floating(const Run& to, const Run& from, int count) {
  const bool to_double = to.tensor.dtype == FASTATTN_DTYPE_FLOAT64;
  const bool from_double = from.tensor.dtype == FASTATTN_DTYPE_FLOAT64;
  if (to_double && from_double) {
    for (int i = 0; i < count; ++i) to.at<double>(i) = from.at<double>(i);
    return;
  }
  float values[kRunLength];
  const Tile tile{values, 1, count, kRunLength};
  if (from.tensor.dtype == FASTATTN_DTYPE_FLOAT8_E4M3) {
    for (int i = 0; i < count; ++i) values[i] = from_e4m3(from.at<uint8_t>(i));
  } else if (!from_double) {
    load(tile, from.matrix());
  } else if (to.tensor.dtype == FASTATTN_DTYPE_FLOAT32) {
    for (int i = 0; i < count; ++i) values[i] = static_cast<float>(from.at<double>(i));
  } else {
    for (int i = 0; i < count; ++i) values[i] = round_to_odd(from.at<double>(i));
  }
  if (to_double) {
    for (int i = 0; i < count; ++i) to.at<double>(i) = values[i];
  } else if (to.tensor.dtype == FASTATTN_DTYPE_FLOAT8_E4M3) {
    for (int i = 0; i < count; ++i) to.at<uint8_t>(i) = to_e4m3(values[i]);
  } else {
    store(to.matrix(), tile);
  }
}

void copy_integers(const Run& to, const Run& from, int count) {
  const fastattn_dtype to_type = to.tensor.dtype, from_type = from.tensor.dtype;
  int64_t values[kRunLength];
  with_integer_type(copied_as(from_type, to_type), [&]<class From>(From) {
    for (int i = 0; i < count; ++i) values[i] = saturate<int64_t>(from.at<From>(i));
  });
  const bool truth = to_type == FASTATTN_DTYPE_BOOL || from_type == FASTATTN_DTYPE_BOOL;
  with_integer_type(copied_as(to_type, from_type), [&]<class To>(To) {
    for (int i = 0; i < count; ++i) {
      to.at<To>(i) = truth ? static_cast<To>(values[i] != 0) : saturate<To>(values[i]);
    }
  });
}

// A copy between equal types keeps every bit, a NaN's payload included.
template <class Bits>
void copy_bits(const Run& to, const Run& from, int count) {
  for (int i = 0; i < count; ++i) to.at<Bits>(i) = from.at<Bits>(i);
}

struct Axis {
  int64_t extent, to_stride, from_stride;
};

// At least one axis, with the destination's smallest stride first and contiguous ones merged.
std::vector<Axis> simplify_axes(const fastattn_tensor& to, const fastattn_tensor& from) {
  std::vector<Axis> axes, merged;
  for (int i = 0; i < to.rank; ++i) {
    if (to.shape[i] != 1) axes.push_back({to.shape[i], to.strides[i], from.strides[i]});
  }
  if (axes.empty()) return {{1, 1, 1}};
  std::ranges::sort(axes, {}, &Axis::to_stride);
  for (const Axis& axis : axes) {
    if (!merged.empty() && axis.to_stride == merged.back().to_stride * merged.back().extent &&
        axis.from_stride == merged.back().from_stride * merged.back().extent) {
      merged.back().extent *= axis.extent;
    } else {
      merged.push_back(axis);
    }
  }
  return merged;
}

}  // namespace

void copy(const fastattn_tensor& destination, const fastattn_tensor& source) {
  const int64_t elements = element_count(source);
  if (elements == 0) return;
  auto* copy_run = is_floating(source.dtype) ? copy_floating : copy_integers;
  if (destination.dtype == source.dtype && fastattn_dtype_size(source.dtype) == 2) {
    copy_run = copy_bits<uint16_t>;
  } else if (destination.dtype == source.dtype && source.dtype == FASTATTN_DTYPE_FLOAT8_E4M3) {
    copy_run = copy_bits<uint8_t>;
  }

  const std::vector<Axis> axes = simplify_axes(destination, source);
  const Axis& inner = axes.front();
  for (int64_t line = 0; line < elements / inner.extent; ++line) {
    int64_t to = 0, from = 0, rest = line;
    for (const Axis& axis : std::span(axes).subspan(1)) {
      to += rest % axis.extent * axis.to_stride;
      from += rest % axis.extent * axis.from_stride;
      rest /= axis.extent;
    }
    for (int64_t first = 0; first < inner.extent; first += kRunLength) {
      copy_run({destination, to + first * inner.to_stride, inner.to_stride},
               {source, from + first * inner.from_stride, inner.from_stride},
               static_cast<int>(std::min<int64_t>(inner.extent - first, kRunLength)));
    }
  }
}

}  // namespace fastattn::cpu
