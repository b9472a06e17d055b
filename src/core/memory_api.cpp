// The C functions that allocate and copy.
#include <algorithm>

#include "core/context.h"
#include "core/operands.h"
#include "core/overlap.h"
#include "core/tensor.h"

namespace fastattn {
namespace {

void check_side(const fastattn_tensor& tensor, const char* name, const Device& device) {
  check_layout(tensor, name);
  check_data(tensor, name);
  if (tensor.device_kind != FASTATTN_DEVICE_CPU || tensor.device_ordinal != 0) {
    check_device(tensor, name, device);
  }
}

void check_copy(const fastattn_tensor& destination, const fastattn_tensor& source,
                const Device& device) {
  check_side(destination, "destination", device);
  check_side(source, "source", device);
  if (!std::ranges::equal(shape_of(destination), shape_of(source))) {
    refuse("destination has shape ", shape_text(shape_of(destination)), ", but source has shape ",
           shape_text(shape_of(source)));
  }
  if (is_floating(destination.dtype) != is_floating(source.dtype)) {
    refuse("source has type ", dtype_name(source.dtype), ", which does not convert to ",
           dtype_name(destination.dtype), ": both must be floating, or neither");
  }
  check_no_self_overlap(destination, "destination");
  if (may_overlap(destination, source)) refuse("destination overlaps source");
}

}  // namespace
}  // namespace fastattn

using namespace fastattn;

fastattn_status fastattn_allocate(fastattn_context context, uint64_t bytes, void** data) {
  return guarded("allocate", [&] {
    const auto owner = resolve<Context>(context, "context");
    void*& result = required(data, "data");
    result = owner->allocate(bytes);
  });
}

fastattn_status fastattn_free(fastattn_context context, void* data) {
  return guarded("free", [&] { resolve<Context>(context, "context")->free(data); });
}

fastattn_status fastattn_copy(fastattn_stream stream, const fastattn_tensor* destination,
                              const fastattn_tensor* source) {
  return guarded("copy", [&] {
    const auto object = resolve<Stream>(stream, "stream");
    check_copy(required(destination, "destination"), required(source, "source"), object->device());
    if (element_count(*source) > 0) object->copy(*destination, *source);
  });
}
