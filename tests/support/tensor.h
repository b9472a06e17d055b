// Device tensors with any strides that notice stray writes.
//
// A buffer starts as bytes of 0xFF, which are NaN in every floating type, with guard bytes on both
// sides. The host keeps an image of what it should hold. Reading a tensor accepts its elements into
// the image; any other difference, in a guard, a gap between elements or an input, is a stray
// write.
#pragma once

#include <fastattn/core.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "support/device.h"
#include "support/numbers.h"

namespace fastattn::test {

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
std::string shape_text(const Shape& shape);

// How a tensor lies in its buffer. The default is contiguous and row-major.
struct Layout {
  std::vector<int> order;      // axes from outermost to innermost
  int64_t step = 1;            // the innermost stride
  int64_t gap = 0;             // elements skipped after each run of every axis
  int64_t offset = 0;          // elements before the first
  std::vector<int> broadcast;  // axes with stride 0
};

class Tensor {
 public:
  Tensor() = default;  // absent
  Tensor(Device& device, fastattn_dtype dtype, const Shape& shape, const Layout& layout = {});

  explicit operator bool() const { return buffer_ != nullptr; }
  [[nodiscard]] const fastattn_tensor& view() const { return view_; }
  [[nodiscard]] void* data() const { return view_.data; }
  [[nodiscard]] Shape shape() const;

  // A view of the same buffer.
  [[nodiscard]] Tensor slice(int axis, int64_t start, int64_t extent) const;

  // Writing also resets the rest of the buffer to its image.
  void write(const Values& values) const;
  void fill(double value) const;
  [[nodiscard]] Values read() const;
  // Takes the elements as they now are, without decoding them.
  void accept() const;
  // Whether the whole buffer equals its image. An absent tensor is intact.
  [[nodiscard]] bool intact() const;

 private:
  struct Buffer;

  // Calls visit(index of the first value, byte offset in the buffer, count, stride) for each run
  // of the last axis.
  template <class Visit>
  void for_each_run(const Visit& visit) const;

  std::shared_ptr<Buffer> buffer_;
  int64_t start_ = 0;  // bytes from the start of the buffer
  fastattn_tensor view_{};
};

// Poisoned scratch memory; absent for 0 bytes.
Tensor make_workspace(Device& device, uint64_t bytes);

// A line that names the buffers that are not intact, or nothing.
std::string stray_writes(std::initializer_list<std::pair<const char*, const Tensor*>> tensors);

}  // namespace fastattn::test
