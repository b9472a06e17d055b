target_sources(fastattn PRIVATE backward.cpp batch.cpp dropout.cpp forward.cpp scores.cpp)
