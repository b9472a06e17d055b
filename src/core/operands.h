// Checking the tensors of one call.
#pragma once

#include <fastattn/core.h>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "core/context.h"
#include "core/views.h"
#include "core/workspace.h"

namespace fastattn {

// A named tensor that is well formed, or an optional one that is absent. The requirements pass
// over an absent one. `layout` spells the expected axes for the message, as in "[B, Sq, H, D]".
class Operand {
 public:
  Operand() = default;
  Operand(const char* name, const fastattn_tensor& tensor) : name_(name), tensor_(&tensor) {}

  explicit operator bool() const { return tensor_->dtype != FASTATTN_DTYPE_ABSENT; }
  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] const fastattn_tensor& tensor() const { return *tensor_; }
  // Null exactly when absent, even for a tensor that is empty or only described.
  [[nodiscard]] void* data() const;
  [[nodiscard]] int rank() const { return tensor_->rank; }
  [[nodiscard]] int64_t extent(int axis) const { return tensor_->shape[axis]; }
  // 0 for an axis of extent 1, which therefore broadcasts, and for an absent or empty tensor.
  [[nodiscard]] int64_t stride(int axis) const;

  void require_dtype(std::initializer_list<fastattn_dtype> allowed) const;
  void require_rank(int rank, const char* layout) const;
  void require_shape(std::initializer_list<int64_t> shape, const char* layout) const;
  // As require_shape, but any extent may be 1.
  void require_broadcast(std::span<const int64_t> shape, const char* layout) const;
  void require_shape_of(const Operand& other) const;
  // The same shape and type.
  void require_like(const Operand& other) const;
  void require_absent(const char* reason) const;

 private:
  static constexpr fastattn_tensor kAbsent{};
  const char* name_ = "";
  const fastattn_tensor* tensor_ = &kAbsent;
};

template <class T>
Strided<T> strided_of(const Operand& vector) {
  return {static_cast<T*>(vector.data()), vector.stride(0)};
}

// A vector is one column.
inline StridedMatrix matrix_of(const Operand& tensor) {
  return {tensor.data(), tensor.tensor().dtype, 0, tensor.stride(0),
          tensor.rank() > 1 ? tensor.stride(1) : 0};
}

// A query (a workspace size or a kernel name) does not look at memory.
enum class Purpose : uint8_t { kRun, kQuery };

enum class Access : uint8_t { kRead, kWrite };

// Collects a call's tensors, checking each one as it comes. They must outlive this object.
class Operands {
 public:
  Operands(const Device& device, Purpose purpose) : device_(device), purpose_(purpose) {}

  [[nodiscard]] const Device& device() const { return device_; }

  // An output may be the very same view as the input `in_place_of`.
  Operand add(const char* name, const fastattn_tensor& tensor, Access access,
              const fastattn_tensor* in_place_of = nullptr);
  Operand add_optional(const char* name, const fastattn_tensor& tensor, Access access,
                       const fastattn_tensor* in_place_of = nullptr);

  // Holds a struct that the arguments point to, so that its tensors can be added.
  template <class Struct>
  const Struct& keep(const Struct& loaded) {
    return *static_cast<const Struct*>(kept_.emplace_back(std::make_shared<Struct>(loaded)).get());
  }

  // The buffer that forward may write for backward, and that backward must be given.
  void add_saved(Workspace saved, uint64_t needed, Access access);

  // Refuses an output, or a workspace, that shares memory with anything else.
  void check_overlap(Workspace workspace) const;

  // Whether there is an element to write, or an index that may be a fault.
  [[nodiscard]] bool has_effect() const;

 private:
  struct Entry {
    Operand operand;
    Access access;
    uintptr_t begin, end;
    const fastattn_tensor* in_place_of;
  };
  static void check_pair(const Entry& written, const Entry& other);

  [[nodiscard]] fastattn_tensor as_tensor(Workspace buffer) const;

  const Device& device_;
  Purpose purpose_;
  std::array<Entry, 64> entries_{};
  size_t count_ = 0;
  fastattn_tensor saved_{};
  std::vector<std::shared_ptr<const void>> kept_;
};

// Refuses a tensor that is on another device.
void check_device(const fastattn_tensor& tensor, const char* name, const Device& device);
void check_no_self_overlap(const fastattn_tensor& tensor, const char* name);

}  // namespace fastattn
