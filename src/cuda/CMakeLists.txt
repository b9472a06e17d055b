target_sources(fastattn PRIVATE
  blas.cpp
  context.cpp
  fault_records.cpp
  runtime.cpp
  stream.cpp
  tensor_map.cpp
  transfer.cpp)
target_sources(fastattn_cuda PRIVATE convert.cu)
