#include "additions.h"

fastattn_tensor converted(fastattn_tensor source, fastattn_dtype dtype) {
  OK(fastattn_upload(session.stream, &source, dtype, &source));
  return source;
}

static void use_upload(void) {
  CHECK(fastattn_version() >= 10100);
  float numbers[] = {0.3F, 17, -1000};
  const fastattn_tensor host = in_host_memory(numbers, F32, SHAPE(3));
  const fastattn_tensor bytes = converted(host, FASTATTN_DTYPE_FLOAT8_E4M3);
  CHECK(bytes.device_kind == session.device_kind && fastattn_dtype_size(bytes.dtype) == 1);
  EXPECT(converted(bytes, F32), VALUES(0.3125, 16, -448));
  OK(fastattn_free(session.context, bytes.data));
}

void use_graphs(void) {
  use_upload();
  const fastattn_tensor source = input(F32, SHAPE(2), VALUES(1, 2));
  const fastattn_tensor target = input(F32, SHAPE(2), VALUES(0));
  fastattn_graph graph = NULL;
  OK(fastattn_stream_begin_capture(session.stream));
  OK(fastattn_copy(session.stream, &target, &source));
  OK(fastattn_stream_end_capture(session.stream, &graph));
  EXPECT(target, VALUES(0));

  const fastattn_tensor later = input(F32, SHAPE(2), VALUES(3, 4));
  OK(fastattn_copy(session.stream, &source, &later));
  OK(fastattn_graph_launch(graph));
  EXPECT(target, VALUES(3, 4));
  OK(fastattn_graph_destroy(graph));
  GIVES(FASTATTN_ERROR_INVALID_HANDLE, fastattn_graph_launch(graph));
}
