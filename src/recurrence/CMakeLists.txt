fastattn_add_sources(
  HOST
    api.cpp check.cpp
    cpu/head.cpp cpu/members.cpp cpu/recurrence.cpp cpu/schedule.cpp cpu/slots.cpp
    conv/api.cpp conv/check.cpp conv/cpu.cpp
    delta/api.cpp delta/check.cpp delta/cpu.cpp
  CUDA
    conv/cuda/backward.cu conv/cuda/forward.cu conv/cuda/transpose.cu
    cuda/backward.cu cuda/chunked.cpp cuda/division.cu cuda/forward.cu cuda/link.cu cuda/serial.cu
    delta/chunked/chunked.cpp delta/chunked/gradients.cu delta/chunked/prepare.cu
    delta/chunked/sweep_sm80.cu
    delta/cuda/serial_backward.cu delta/cuda/serial_forward.cu
  SM90
    cuda/mild_backward.cu cuda/wide_backward.cu
    delta/chunked/sweep_sm90.cu)
