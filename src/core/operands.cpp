#include "core/operands.h"

#include <algorithm>

#include "core/overlap.h"
#include "core/tensor.h"

namespace fastattn {

void* Operand::data() const {
  alignas(FASTATTN_WORKSPACE_ALIGNMENT) static char never_accessed;
  if (!*this) return nullptr;
  return tensor_->data != nullptr ? tensor_->data : &never_accessed;
}

int64_t Operand::stride(int axis) const {
  return *this && extent(axis) > 1 && element_count(*tensor_) > 0 ? tensor_->strides[axis] : 0;
}

void Operand::require_dtype(std::initializer_list<fastattn_dtype> allowed) const {
  if (!*this || std::ranges::find(allowed, tensor_->dtype) != allowed.end()) return;
  std::string names;
  for (const fastattn_dtype dtype : allowed) {
    const std::string name = dtype_name(dtype);
    if (!names.ends_with(concat(' ', name))) names += concat(names.empty() ? " " : " or ", name);
  }
  refuse(name_, " has type ", dtype_name(tensor_->dtype), ", but must be", names);
}

void Operand::require_rank(int rank, const char* layout) const {
  if (!*this || tensor_->rank == rank) return;
  refuse(name_, " has rank ", tensor_->rank, ", but must have rank ", rank, ": ", layout);
}

void Operand::require_shape(std::initializer_list<int64_t> shape, const char* layout) const {
  require_rank(static_cast<int>(shape.size()), layout);
  if (!*this || std::ranges::equal(shape_of(*tensor_), shape)) return;
  refuse(name_, " has shape ", shape_text(shape_of(*tensor_)), ", but must be ", layout, " = ",
         shape_text(shape));
}

void Operand::require_broadcast(std::span<const int64_t> shape, const char* layout) const {
  require_rank(static_cast<int>(shape.size()), layout);
  const auto fits = [](int64_t given, int64_t full) { return given == full || given == 1; };
  if (!*this || std::ranges::equal(shape_of(*tensor_), shape, fits)) return;
  refuse(name_, " has shape ", shape_text(shape_of(*tensor_)), ", which does not broadcast to ",
         layout, " = ", shape_text(shape));
}

void Operand::require_like(const Operand& other) const {
  require_dtype({other.tensor().dtype});
  require_shape_of(other);
}

void Operand::require_shape_of(const Operand& other) const {
  if (!*this || std::ranges::equal(shape_of(*tensor_), shape_of(other.tensor()))) return;
  refuse(name_, " has shape ", shape_text(shape_of(*tensor_)), ", but must have ", other.name(),
         "'s shape ", shape_text(shape_of(other.tensor())));
}

void Operand::require_absent(const char* reason) const {
  if (*this) refuse(name_, " is given, but ", reason);
}

Operand Operands::add(const char* name, const fastattn_tensor& tensor, Access access,
                      const fastattn_tensor* in_place_of) {
  check_layout(tensor, name);
  check_device(tensor, name, device_);
  const Operand operand(name, tensor);
  if (purpose_ == Purpose::kRun) {
    check_data(tensor, name);
    if (access == Access::kWrite) check_no_self_overlap(tensor, name);
    const auto begin = reinterpret_cast<uintptr_t>(tensor.data);
    entries_.at(count_++) = {operand, access, begin, begin + byte_span(tensor), in_place_of};
  }
  return operand;
}

Operand Operands::add_optional(const char* name, const fastattn_tensor& tensor, Access access,
                               const fastattn_tensor* in_place_of) {
  if (tensor.dtype != FASTATTN_DTYPE_ABSENT) return add(name, tensor, access, in_place_of);
  if (tensor.data != nullptr) refuse(name, " has data, but its dtype is 0, which means absent");
  return {name, tensor};
}

void Operands::check_pair(const Entry& written, const Entry& other) {
  if (written.begin >= other.end || other.begin >= written.end) return;
  const fastattn_tensor &output = written.operand.tensor(), &tensor = other.operand.tensor();
  const bool in_place = written.in_place_of == &tensor;
  if ((in_place && is_same_view(output, tensor)) || !may_overlap(output, tensor)) return;
  refuse(written.operand.name(), " overlaps ", other.operand.name(),
         in_place ? ", which it may replace only as the very same view"
                  : ", but what a call writes must share no memory with its other arguments");
}

fastattn_tensor Operands::as_tensor(Workspace buffer) const {
  const auto bytes = static_cast<int64_t>(std::min<uint64_t>(buffer.bytes, kMaxBytes));
  return {buffer.data, FASTATTN_DTYPE_UINT8, device_.kind, device_.ordinal, 1, 0, {bytes}, {1}};
}

void Operands::add_saved(Workspace saved, uint64_t needed, Access access) {
  if (purpose_ == Purpose::kQuery) return;
  if (saved.data == nullptr && access == Access::kRead && needed > 0) {
    refuse("saved is NULL, but backward needs what forward wrote there");
  }
  check_buffer("saved", saved, needed);
  saved_ = as_tensor(saved);
  add("saved", saved_, access);
}

void Operands::check_overlap(Workspace workspace) const {
  const fastattn_tensor scratch = as_tensor(workspace);
  const auto begin = reinterpret_cast<uintptr_t>(workspace.data);
  const Entry scratch_entry{
      {"workspace", scratch}, Access::kWrite, begin, begin + scratch.shape[0], nullptr};

  const std::span entries(entries_.data(), count_);
  for (const Entry& entry : entries) {
    check_pair(scratch_entry, entry);
    if (entry.access == Access::kRead) continue;
    for (const Entry& other : entries) {
      if (other.access == Access::kRead || &other < &entry) check_pair(entry, other);
    }
  }
}

bool Operands::has_effect() const {
  return std::ranges::any_of(std::span(entries_.data(), count_), [](const Entry& entry) {
    const fastattn_dtype dtype = entry.operand.tensor().dtype;
    const bool indices = dtype == FASTATTN_DTYPE_INT32 || dtype == FASTATTN_DTYPE_INT64;
    return entry.begin != entry.end && (entry.access == Access::kWrite || indices);
  });
}

void check_device(const fastattn_tensor& tensor, const char* name, const Device& device) {
  if (tensor.device_kind != device.kind || tensor.device_ordinal != device.ordinal) {
    refuse(name, " is on ", device_name(tensor.device_kind, tensor.device_ordinal),
           ", but the context is on ", device_name(device.kind, device.ordinal));
  }
}

void check_no_self_overlap(const fastattn_tensor& tensor, const char* name) {
  if (may_overlap_itself(tensor)) {
    refuse(name, " is an output, but overlaps itself with shape ", shape_text(shape_of(tensor)),
           " and strides ", shape_text({tensor.strides, shape_of(tensor).size()}));
  }
}

}  // namespace fastattn
