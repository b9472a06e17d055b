target_sources(fastattn PRIVATE
  blas.cpp
  context.cpp
  fault_records.cpp
  fork.cpp
  pool.cpp
  runtime.cpp
  stream.cpp
  transfer.cpp)
target_sources(fastattn_cuda PRIVATE convert.cu)
target_sources(fastattn_sm90 PRIVATE tensor_map.cu)
