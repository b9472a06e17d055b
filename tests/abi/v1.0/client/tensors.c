/* Small tensors on the session's device, filled and read through fastattn_copy. */
#include <math.h>
#include <stdlib.h>

#include "client.h"

enum { MOST_ELEMENTS = 256 };

/* A copy converts between floating types, or between integers. */
typedef union {
  float real[MOST_ELEMENTS];
  int32_t integer[MOST_ELEMENTS];
} elements;

static int count_of(const fastattn_tensor* tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->rank; ++axis) count *= tensor->shape[axis];
  if (count > MOST_ELEMENTS) abort();
  return (int)count;
}

static double value_at(values list, int index) {
  return list.numbers[index / list.run % list.count];
}

static fastattn_tensor host_twin(fastattn_tensor tensor, elements* data) {
  const int real = tensor.dtype == F32 || tensor.dtype == FASTATTN_DTYPE_FLOAT16;
  tensor.data = data;
  tensor.dtype = real ? F32 : I32;
  tensor.device_kind = FASTATTN_DEVICE_CPU;
  return tensor;
}

void* device_bytes(uint64_t bytes) {
  void* data = NULL;
  OK(fastattn_allocate(session.context, bytes, &data));
  return data;
}

fastattn_tensor in_host_memory(void* data, fastattn_dtype dtype, shape extents) {
  fastattn_tensor tensor = {0};
  OK(fastattn_tensor_contiguous(data, dtype, FASTATTN_DEVICE_CPU, 0, extents.rank, extents.extents,
                                &tensor));
  return tensor;
}

fastattn_tensor input(fastattn_dtype dtype, shape extents, values contents) {
  elements data;
  fastattn_tensor tensor = in_host_memory(&data, dtype, extents);
  const fastattn_tensor host = host_twin(tensor, &data);
  const int count = count_of(&tensor);
  for (int index = 0; index < count; ++index) {
    if (host.dtype == F32) {
      data.real[index] = (float)value_at(contents, index);
    } else {
      data.integer[index] = (int32_t)value_at(contents, index);
    }
  }
  tensor.data = device_bytes((uint64_t)count * fastattn_dtype_size(dtype));
  tensor.device_kind = session.device_kind;
  OK(fastattn_copy(session.stream, &tensor, &host));
  return tensor;
}

fastattn_tensor output(fastattn_dtype dtype, shape extents) {
  return input(dtype, extents, VALUES(77));
}

void check_values(place at, fastattn_tensor tensor, values want) {
  elements data = {{0}};
  const fastattn_tensor host = host_twin(tensor, &data);
  check_status(at, fastattn_copy(session.stream, &host, &tensor), FASTATTN_SUCCESS);
  check_status(at, fastattn_stream_synchronize(session.stream), FASTATTN_SUCCESS);
  const int count = count_of(&tensor);
  if (count % (want.run * want.count) != 0) fail(at, "has %d elements", count);
  for (int index = 0; index < count; ++index) {
    const double got = host.dtype == F32 ? (double)data.real[index] : data.integer[index];
    const double right = value_at(want, index);
    /* The known values leave out LayerNorm's eps, which moves them by up to 2e-5. */
    if (isnan(right) ? isnan(got) : fabs(got - right) <= 5e-5 * (1 + fabs(right))) continue;
    fail(at, "has %.7g at %d, not %.7g", got, index, right);
  }
}
