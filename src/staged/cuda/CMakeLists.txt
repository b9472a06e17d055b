target_sources(fastattn PRIVATE batch.cpp cublas.cpp)
target_sources(fastattn_cuda PRIVATE general.cu mma.cu)
