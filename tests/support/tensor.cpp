#include "support/tensor.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <stdexcept>

#include "support/parallel.h"

namespace fastattn::test {

struct Tensor::Buffer {
  Device* device;
  std::shared_ptr<uint8_t> memory;
  std::vector<uint8_t> image;

  void upload() const { device->upload(memory.get(), image.data(), std::ssize(image)); }
  // The bytes as they are now.
  [[nodiscard]] std::shared_ptr<const uint8_t[]> download() const {
    if (!device->is_gpu()) return {memory, memory.get()};
    auto bytes = std::make_unique_for_overwrite<uint8_t[]>(image.size());
    device->download(bytes.get(), memory.get(), std::ssize(image));
    return bytes;
  }
};

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string shape_text(const Shape& shape) {
  std::string list;
  for (const int64_t extent : shape) list += text(list.empty() ? "" : ",", extent);
  return text('[', list, ']');
}

Tensor::Tensor(Device& device, fastattn_dtype dtype, const Shape& shape, const Layout& layout)
    : view_{.dtype = dtype, .device_kind = device.kind(), .rank = static_cast<int>(shape.size())} {
  std::ranges::copy(shape, view_.shape);
  int64_t stride = layout.step, span = 1;
  for (int place = view_.rank - 1; place >= 0; --place) {
    const int axis = layout.order.empty() ? place : layout.order.at(place);
    if (std::ranges::count(layout.broadcast, axis) > 0) continue;
    view_.strides[axis] = stride;
    span += (shape[axis] - 1) * stride;
    stride = stride * std::max<int64_t>(shape[axis], 1) + layout.gap;
  }
  const bool empty = element_count(shape) == 0;
  const int64_t size = fastattn_dtype_size(dtype);
  const int64_t guard = Device::exact_allocations() ? 0 : 4 * FASTATTN_WORKSPACE_ALIGNMENT;
  start_ = guard + layout.offset * size;
  const int64_t bytes = start_ + (empty ? 0 : span * size) + guard;
  buffer_ = std::make_shared<Buffer>(
      Buffer{&device, device.allocate(bytes), std::vector<uint8_t>(bytes, 0xFF)});
  buffer_->upload();
  if (!empty) view_.data = buffer_->memory.get() + start_;
}

Shape Tensor::shape() const {
  Shape extents(std::begin(view_.shape), std::end(view_.shape));
  extents.resize(view_.rank);
  return extents;
}

Tensor Tensor::slice(int axis, int64_t start, int64_t extent) const {
  Tensor part = *this;
  part.view_.shape[axis] = extent;
  if (data() != nullptr) {
    part.start_ += start * view_.strides[axis] * fastattn_dtype_size(view_.dtype);
    part.view_.data = buffer_->memory.get() + part.start_;
  }
  return part;
}

template <class Visit>
void Tensor::for_each_run(const Visit& visit) const {
  const int64_t total = element_count(shape()), size = fastattn_dtype_size(view_.dtype);
  if (total == 0) return;
  // A run goes on through every axis that continues it.
  int outer = view_.rank;
  int64_t length = 1, stride = 1;
  for (; outer > 0; --outer) {
    if (length == 1) stride = view_.strides[outer - 1];
    if (view_.shape[outer - 1] > 1 && view_.strides[outer - 1] != length * stride) break;
    length *= view_.shape[outer - 1];
  }
  const auto walk = [&](int64_t index, int64_t end) {
    for (int64_t count = 0; index < end; index += count) {
      int64_t offset = index % length * stride, rest = index / length;
      for (int axis = outer - 1; axis >= 0; --axis) {
        offset += rest % view_.shape[axis] * view_.strides[axis];
        rest /= view_.shape[axis];
      }
      count = std::min(length - index % length, end - index);
      visit(index, start_ + offset * size, count, stride);
    }
  };
  // Threads must not share an element.
  if (std::count(view_.strides, view_.strides + view_.rank, 0) > 0) return walk(0, total);
  parallel_ranges(total, 1, walk);
}

void Tensor::write(const Values& values) const {
  if (std::ssize(values) != element_count(shape())) {
    throw std::logic_error(text(values.size(), " values for shape ", shape_text(shape())));
  }
  for_each_run([&](int64_t index, int64_t at, int64_t count, int64_t stride) {
    encode(view_.dtype, &values[index], count, stride, &buffer_->image[at]);
  });
  buffer_->upload();
}

void Tensor::fill(double value) const { write(Values(element_count(shape()), value)); }

void Tensor::accept() const {
  if (!*this) return;
  const auto bytes = buffer_->download();
  const int64_t size = fastattn_dtype_size(view_.dtype);
  for_each_run([&](int64_t /*index*/, int64_t at, int64_t count, int64_t stride) {
    const int64_t pieces = stride == 1 ? 1 : count;
    for (int64_t piece = 0; piece < pieces; ++piece, at += stride * size) {
      std::memcpy(&buffer_->image[at], &bytes[at], count / pieces * size);
    }
  });
}

Values Tensor::read() const {
  accept();
  Values values(element_count(shape()));
  for_each_run([&](int64_t index, int64_t at, int64_t count, int64_t stride) {
    decode(view_.dtype, &buffer_->image[at], count, stride, &values[index]);
  });
  return values;
}

bool Tensor::intact() const {
  return !*this ||
         std::equal(buffer_->image.begin(), buffer_->image.end(), buffer_->download().get());
}

Tensor make_workspace(Device& device, uint64_t bytes) {
  if (bytes == 0) return {};
  return {device, FASTATTN_DTYPE_UINT8, {static_cast<int64_t>(bytes)}};
}

std::string stray_writes(std::initializer_list<std::pair<const char*, const Tensor*>> tensors) {
  std::string names;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor->intact()) names += text(' ', name);
  }
  return names.empty() ? names : text("  stray writes in the buffers of:", names, '\n');
}

}  // namespace fastattn::test
