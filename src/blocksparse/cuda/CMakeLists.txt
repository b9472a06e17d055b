target_sources(fastattn_cuda PRIVATE
  general.cu mma.cu prefix_mask.cu softmax.cu unused_blocks.cu
  instances/backward_sm80.cu instances/forward_sm80.cu)
target_sources(fastattn_sm90 PRIVATE instances/backward_sm90.cu instances/forward_sm90.cu)
