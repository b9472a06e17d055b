target_sources(fastattn PRIVATE chunked.cpp)
target_sources(fastattn_cuda PRIVATE backward.cu division.cu link.cu serial.cu sweep.cu)
