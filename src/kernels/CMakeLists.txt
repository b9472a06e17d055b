target_sources(fastattn PRIVATE schedule.cpp)
target_sources(fastattn_cuda PRIVATE matmul.cu prepare.cu)
