#include <string.h>

#include "client.h"

static void use_errors(void) {
  CHECK(fastattn_version() >= FASTATTN_VERSION_MAJOR * 10000 + FASTATTN_VERSION_MINOR * 100);
  CHECK(strcmp(fastattn_status_name(FASTATTN_ERROR_BAD_DATA), "FASTATTN_ERROR_BAD_DATA") == 0);
  GIVES(FASTATTN_ERROR_INVALID_HANDLE, fastattn_stream_check(NULL));
  CHECK(strstr(fastattn_last_error(), "stream_check") != NULL);
  GIVES(FASTATTN_ERROR_INVALID_ARGUMENT, fastattn_cuda_device_count(NULL));
}

static void use_handles(void) {
  const int on_cpu = session.device_kind == FASTATTN_DEVICE_CPU;
  int32_t count = -1, ordinal = -1;
  OK(fastattn_cuda_device_count(&count));
  CHECK(count >= !on_cpu);

  fastattn_device_kind kind = FASTATTN_DEVICE_DEFAULT;
  fastattn_backend backend = FASTATTN_BACKEND_DEFAULT;
  const char* name = "";
  OK(fastattn_context_device(session.context, &kind, &ordinal));
  OK(fastattn_context_backend(session.context, &backend));
  OK(fastattn_context_device_name(session.context, &name));
  CHECK(kind == session.device_kind && ordinal == 0);
  CHECK(on_cpu ? backend == FASTATTN_BACKEND_CPU : backend >= FASTATTN_BACKEND_SM80);
  CHECK(*name != '\0' && (strcmp(name, "CPU") == 0) == on_cpu);

  void *native = NULL, *wrapped = &session;
  fastattn_stream twin = NULL;
  OK(fastattn_stream_native(session.stream, &native));
  OK(fastattn_stream_wrap(session.context, native, &twin));
  OK(fastattn_stream_native(twin, &wrapped));
  CHECK((native == NULL) == on_cpu && wrapped == native);
  OK(fastattn_stream_check(twin));
  OK(fastattn_stream_destroy(twin));
  GIVES(FASTATTN_ERROR_INVALID_HANDLE, fastattn_stream_check(twin));
}

static void use_memory(void) {
  CHECK(fastattn_dtype_size(FASTATTN_DTYPE_BFLOAT16) == 2);
  CHECK(fastattn_dtype_size(FASTATTN_DTYPE_INT64) == 8);
  const fastattn_tensor half = input(FASTATTN_DTYPE_FLOAT16, SHAPE(3), VALUES(0.5, 2049, 2051));
  EXPECT(half, VALUES(0.5, 2048, 2052));
  CHECK((uintptr_t)half.data % FASTATTN_WORKSPACE_ALIGNMENT == 0);
  OK(fastattn_free(session.context, half.data));
}

static void use_dlpack(void) {
  float data[7];
  const int64_t extents[] = {2, 3};
  /* A DLTensor on the CPU, of one lane of 32-bit floats, that starts 4 bytes in. */
  const struct {
    void* data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
  } foreign = {data, 1, 0, 2, 2, 32, 1, extents, NULL, 4};
  fastattn_tensor tensor = {0};
  OK(fastattn_tensor_from_dlpack(&foreign, &tensor));
  CHECK(tensor.data == data + 1 && tensor.dtype == F32);
  CHECK(tensor.device_kind == FASTATTN_DEVICE_CPU && tensor.rank == 2);
  CHECK(tensor.shape[0] == 2 && tensor.shape[1] == 3);
  CHECK(tensor.strides[0] == 3 && tensor.strides[1] == 1);
}

void use_core(void) {
  use_errors();
  use_handles();
  use_memory();
  use_dlpack();
}
