target_sources(fastattn_cuda PRIVATE backward.cu forward.cu)
