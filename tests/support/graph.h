// Graphs that the library captures itself, on any device.
#pragma once

#include <functional>

#include "support/device.h"

namespace fastattn::test {

using OwnedLibraryGraph = std::unique_ptr<fastattn_graph_opaque, decltype(&fastattn_graph_destroy)>;

// The stream is left usable whatever becomes of the calls.
inline OwnedLibraryGraph capture_calls(fastattn_stream stream,
                                       const std::function<fastattn_status()>& calls) {
  require(fastattn_stream_begin_capture(stream));
  try {
    require(calls());
  } catch (...) {
    fastattn_stream_end_capture(stream, nullptr);
    throw;
  }
  fastattn_graph graph = nullptr;
  require(fastattn_stream_end_capture(stream, &graph));
  return {graph, fastattn_graph_destroy};
}

}  // namespace fastattn::test
