fastattn_add_sources(
  HOST
    api.cpp check.cpp
    cpu/backward.cpp cpu/forward.cpp cpu/piece_bytes.cpp
  CUDA
    cuda/backward.cu cuda/forward.cu cuda/short_rows.cu)
