// The C functions on streams.
#include "core/context.h"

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
    object->wait();
    object->check();
  });
}

fastattn_status fastattn_stream_check(fastattn_stream stream) {
  return guarded("stream_check", [&] { resolve<Stream>(stream, "stream")->check(); });
}
