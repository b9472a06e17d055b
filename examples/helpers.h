/* What the C examples share: checking a status, and making tensors. */
#ifndef FASTATTN_EXAMPLE_HELPERS_H
#define FASTATTN_EXAMPLE_HELPERS_H

#include <fastattn/fastattn.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(fastattn_status status) {
  if (status == FASTATTN_SUCCESS) return;
  fprintf(stderr, "%s: %s\n", fastattn_status_name(status), fastattn_last_error());
  exit(EXIT_FAILURE);
}

static inline fastattn_tensor on_host(void* data, fastattn_dtype dtype, int32_t rank,
                                      const int64_t* shape) {
  fastattn_tensor tensor;
  check(fastattn_tensor_contiguous(data, dtype, FASTATTN_DEVICE_CPU, 0, rank, shape, &tensor));
  return tensor;
}

/* The memory is released with the context. */
static inline fastattn_tensor on_device(fastattn_context context, fastattn_dtype dtype,
                                        int32_t rank, const int64_t* shape) {
  fastattn_tensor tensor = on_host(NULL, dtype, rank, shape);
  uint64_t bytes = fastattn_dtype_size(dtype);
  for (int axis = 0; axis < rank; ++axis) bytes *= shape[axis];
  check(fastattn_context_device(context, &tensor.device_kind, &tensor.device_ordinal));
  check(fastattn_allocate(context, bytes, &tensor.data));
  return tensor;
}

#endif
