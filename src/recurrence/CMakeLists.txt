fastattn_add_sources(
  HOST
    api.cpp check.cpp
    cpu/head.cpp cpu/members.cpp cpu/recurrence.cpp cpu/schedule.cpp cpu/slots.cpp
    conv/api.cpp conv/check.cpp conv/cpu.cpp
    delta/api.cpp delta/check.cpp delta/cpu.cpp
  CUDA
    conv/cuda/backward.cu conv/cuda/forward.cu
    delta/cuda/serial_backward.cu delta/cuda/serial_forward.cu
    cuda/backward.cu cuda/chunked.cpp cuda/division.cu cuda/link.cu cuda/serial.cu cuda/sweep.cu)
