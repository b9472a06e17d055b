fastattn_add_sources(
  HOST
    api.cpp check.cpp
    blocks/cpu.cpp
    blocks7/check.cpp blocks7/cpu.cpp
    gemv/cpu.cpp gemv/quantize_cpu.cpp
    wkv4/cpu.cpp
  CUDA
    blocks/cuda.cpp blocks/pointwise.cu blocks/shift.cu
    blocks7/cuda.cpp blocks7/placing.cu blocks7/step.cu blocks7/streams.cu
    gemv/expand.cu gemv/linear.cpp gemv/one_token.cpp gemv/quantize.cu gemv/row_stage.cu
    gemv/split_k.cu gemv/uint8_batched.cu
    wkv4/backward.cu wkv4/forward.cu wkv4/paired_scan.cu
  SM90
    gemv/one_token_sm90.cu gemv/tiled_sm90.cu gemv/uint8_sm90.cu)
