fastattn_add_sources(
  HOST
    api.cpp check.cpp grouping.cpp patterns.cpp plan.cpp
    cpu/blocks.cpp cpu/prefix_mask.cpp cpu/product.cpp cpu/softmax.cpp
  CUDA
    cuda/general.cu cuda/mma.cu cuda/scores.cu cuda/prefix_mask.cu cuda/softmax.cu cuda/unused_blocks.cu)
