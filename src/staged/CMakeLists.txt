fastattn_add_sources(
  HOST
    api.cpp check.cpp
    cpu/products.cpp
  CUDA
    cuda/batch.cpp cuda/cublas.cpp cuda/general.cu cuda/mma.cu cuda/query_tiles.cu)
