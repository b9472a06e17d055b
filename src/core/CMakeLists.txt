fastattn_add_sources(
  HOST
    arguments.cpp batch_check.cpp context.cpp context_api.cpp error.cpp error_text.cpp fault.cpp
    handles.cpp memory_api.cpp operands.cpp overlap.cpp process_lock.cpp stream_api.cpp tensor.cpp
    tensor_api.cpp trace.cpp workspace.cpp)
