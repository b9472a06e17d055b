fastattn_add_sources(
  HOST
    api.cpp check.cpp
    cpu/head.cpp cpu/members.cpp cpu/recurrence.cpp cpu/slots.cpp
  CUDA
    cuda/backward.cu cuda/chunked.cpp cuda/division.cu cuda/link.cu cuda/serial.cu cuda/sweep.cu)
