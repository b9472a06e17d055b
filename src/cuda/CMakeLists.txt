fastattn_add_sources(
  CUDA
    runtime/blas.cpp runtime/context.cpp runtime/convert.cu runtime/fault_records.cpp
    runtime/fork.cpp runtime/graph.cpp runtime/pool.cpp runtime/repack.cu
    runtime/runtime.cpp runtime/stream.cpp runtime/transfer.cpp
  SM90
    runtime/tensor_map.cu)
