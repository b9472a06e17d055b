target_sources(fastattn PRIVATE attention/check.cpp)
if(FASTATTN_HAS_CUDA)
  target_sources(fastattn PRIVATE
    schedule.cpp attention/launch/eligibility.cpp attention/launch/prepare.cpp)
  target_sources(fastattn_cuda PRIVATE
    matmul.cu prepare.cu attention/general.cu attention/launch/gradient_bounds.cu
    attention/launch/gradient_passes.cu attention/launch/large_rows.cu
    attention/launch/masked_slots.cu attention/launch/parameter_gradients.cu)
endif()
