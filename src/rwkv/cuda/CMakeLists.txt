target_sources(fastattn PRIVATE blocks.cpp linear.cpp)
target_sources(fastattn_cuda PRIVATE
  expand.cu few_rows.cu pointwise.cu quantize.cu shift.cu skinny.cu wkv_backward.cu wkv_forward.cu)
target_sources(fastattn_sm90 PRIVATE one_row.cu)
