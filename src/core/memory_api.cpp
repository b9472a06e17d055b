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

void check_conversion(fastattn_dtype to, fastattn_dtype from) {
  if (is_floating(to) != is_floating(from)) {
    refuse("source has type ", dtype_name(from), ", which does not convert to ", dtype_name(to),
           ": both must be floating, or neither");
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
  check_conversion(destination.dtype, source.dtype);
  check_no_self_overlap(destination, "destination");
  if (may_overlap(destination, source)) refuse("destination overlaps source");
}

fastattn_tensor upload(Stream& stream, const fastattn_tensor& source, fastattn_dtype dtype) {
  const Device& device = stream.device();
  check_side(source, "source", device);
  fastattn_tensor result = source;
  result.dtype = dtype != FASTATTN_DTYPE_ABSENT ? dtype : source.dtype;
  result.device_kind = device.kind;
  result.device_ordinal = device.ordinal;
  make_contiguous(result);
  check_layout(result, "tensor");
  check_conversion(result.dtype, source.dtype);
  stream.refuse_if_capturing();

  result.data = stream.context().allocate(byte_span(result));
  try {
    if (result.data != nullptr) stream.copy(result, source);
  } catch (...) {
    stream.context().free(result.data);
    throw;
  }
  return result;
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
    if (element_count(*source) == 0) return;
    if (object->is_capturing()) {
      object->capture(
          {"copy", [to = *destination, from = *source](Stream& on) { on.copy(to, from); }});
    } else {
      object->copy(*destination, *source);
    }
  });
}

fastattn_status fastattn_upload(fastattn_stream stream, const fastattn_tensor* source,
                                fastattn_dtype dtype, fastattn_tensor* tensor) {
  return guarded("upload", [&] {
    const auto object = resolve<Stream>(stream, "stream");
    fastattn_tensor& result = required(tensor, "tensor");
    result = upload(*object, required(source, "source"), dtype);
  });
}
