fastattn_add_sources(
  HOST
    dropout.cpp
  CUDA
    matmul.cu prepare.cu schedule.cpp)
