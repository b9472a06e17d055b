#include "core/overlap.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "core/portable.h"
#include "core/tensor.h"

namespace fastattn {
namespace {

// The byte offsets that are sums of stride * index, each index running from 0 to its `last`.
class Lattice {
 public:
  void add(const fastattn_tensor& tensor) {
    const int64_t size = fastattn_dtype_size(tensor.dtype);
    for (int axis = 0; axis < tensor.rank; ++axis) {
      if (tensor.shape[axis] > 1) insert({tensor.strides[axis] * size, tensor.shape[axis] - 1});
    }
    if (size > 1) insert({1, size - 1});
  }

  [[nodiscard]] bool is_nested() const {
    for (int index = 0; index < count_; ++index) {
      if (axes_[index].stride <= reach(index)) return false;
    }
    return true;
  }

  bool may_contain(int64_t offset) {
    fuse();
    int budget = 1 << 16;
    return search(count_, offset, budget);
  }

 private:
  struct Axis {
    int64_t stride, last;
  };

  void insert(Axis axis) {
    int index = count_++;
    for (; index > 0 && axes_[index - 1].stride > axis.stride; --index) {
      axes_[index] = axes_[index - 1];
    }
    axes_[index] = axis;
  }

  // The largest offset of the first `count` axes.
  [[nodiscard]] int64_t reach(int count) const {
    return std::accumulate(
        axes_.begin(), axes_.begin() + count, int64_t{0},
        [](int64_t sum, const Axis& axis) { return sum + axis.stride * axis.last; });
  }

  // Joins axes whose offsets together form one unbroken progression, which keeps the search short.
  void fuse() {
    int kept = 0;
    for (int index = 0; index < count_; ++index) {
      const Axis axis = axes_[index];
      if (axis.stride == 0) continue;
      Axis* inner = kept > 0 ? &axes_[kept - 1] : nullptr;
      if (inner != nullptr && axis.stride % inner->stride == 0 &&
          axis.stride / inner->stride <= inner->last + 1) {
        inner->last += axis.stride / inner->stride * axis.last;
      } else {
        axes_[kept++] = axis;
      }
    }
    count_ = kept;
  }

  // NOLINTNEXTLINE(misc-no-recursion): one level per axis
  bool search(int count, int64_t offset, int& budget) const {
    if (count == 0) return offset == 0;
    const Axis axis = axes_[count - 1];
    const int64_t first = ceil_div(std::max<int64_t>(offset - reach(count - 1), 0), axis.stride);
    const int64_t last = std::min(offset / axis.stride, axis.last);
    for (int64_t index = first; index <= last; ++index) {
      --budget;
      if (budget < 0 || search(count - 1, offset - index * axis.stride, budget)) return true;
    }
    return false;
  }

  // Ordered by stride. There is room for two tensors, each with an axis for its element's bytes.
  std::array<Axis, size_t{2} * (FASTATTN_MAX_RANK + 1)> axes_{};
  int count_ = 0;
};

}  // namespace

bool may_overlap_itself(const fastattn_tensor& tensor) {
  if (element_count(tensor) == 0) return false;
  Lattice lattice;
  lattice.add(tensor);
  return !lattice.is_nested();
}

bool may_overlap(const fastattn_tensor& a, const fastattn_tensor& b) {
  const int64_t span_a = byte_span(a), span_b = byte_span(b);
  if (span_a == 0 || span_b == 0) return false;
  // A shared byte is reached forwards from a's first byte and backwards from b's last, so the two
  // offsets sum to the distance between those bytes. A negative distance wraps to a large one.
  const uint64_t distance =
      reinterpret_cast<uintptr_t>(b.data) + (span_b - 1) - reinterpret_cast<uintptr_t>(a.data);
  if (distance > static_cast<uint64_t>(span_a + span_b - 2)) return false;
  Lattice lattice;
  lattice.add(a);
  lattice.add(b);
  return lattice.may_contain(static_cast<int64_t>(distance));
}

bool is_same_view(const fastattn_tensor& a, const fastattn_tensor& b) {
  if (a.data != b.data || a.dtype != b.dtype || !std::ranges::equal(shape_of(a), shape_of(b))) {
    return false;
  }
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace fastattn
