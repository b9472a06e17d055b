// The C functions on streams and their graphs.
#include "core/context.h"
#include "core/trace.h"

using namespace fastattn;

fastattn_status fastattn_stream_create(fastattn_context context, fastattn_stream* stream) {
  return guarded("stream_create", [&] {
    const auto parent = resolve<Context>(context, "context");
    fastattn_stream& handle = required(stream, "stream");
    publish(parent->create_stream(), handle);
  });
}

fastattn_status fastattn_stream_wrap(fastattn_context context, void* native,
                                     fastattn_stream* stream) {
  return guarded("stream_wrap", [&] {
    const auto parent = resolve<Context>(context, "context");
    fastattn_stream& handle = required(stream, "stream");
    publish(parent->wrap_stream(native), handle);
  });
}

fastattn_status fastattn_stream_destroy(fastattn_stream stream) {
  return guarded("stream_destroy", [&] { destroy<Stream>(stream, "stream"); });
}

fastattn_status fastattn_stream_native(fastattn_stream stream, void** native) {
  return guarded("stream_native",
                 [&] { required(native, "native") = resolve<Stream>(stream, "stream")->native(); });
}

fastattn_status fastattn_stream_synchronize(fastattn_stream stream) {
  return guarded("stream_synchronize", [&] {
    const auto object = resolve<Stream>(stream, "stream");
    object->refuse_if_capturing();
    object->wait();
    object->check();
  });
}

fastattn_status fastattn_stream_check(fastattn_stream stream) {
  return guarded("stream_check", [&] { resolve<Stream>(stream, "stream")->check(); });
}

fastattn_status fastattn_stream_begin_capture(fastattn_stream stream) {
  return guarded("stream_begin_capture",
                 [&] { resolve<Stream>(stream, "stream")->begin_capture(); });
}

fastattn_status fastattn_stream_end_capture(fastattn_stream stream, fastattn_graph* graph) {
  return guarded("stream_end_capture", [&] {
    const auto captured = resolve<Stream>(stream, "stream")->end_capture();
    publish(captured, required(graph, "graph"));
  });
}

fastattn_status fastattn_graph_launch(fastattn_graph graph) {
  const TraceRange range("graph_launch");
  return guarded("graph_launch", [&] {
    const auto object = resolve<Graph>(graph, "graph");
    object->stream().refuse_if_capturing();
    object->stream().check();
    object->launch();
  });
}

fastattn_status fastattn_graph_destroy(fastattn_graph graph) {
  return guarded("graph_destroy", [&] { destroy<Graph>(graph, "graph"); });
}
